"""`probe --texts`: one probe for every number in ordinary sentences."""
