"""The benchmark's competitors. Import each from its own module, as each needs its own library."""
