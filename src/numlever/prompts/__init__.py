"""Problems as token ids with named positions."""

from numlever.prompts.prompt import Prompt
from numlever.prompts.templates import TEMPLATES
from numlever.prompts.wording import Wording

__all__ = ["TEMPLATES", "Prompt", "Wording"]
