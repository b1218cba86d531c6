"""How settings are declared. A class of settings contains groups of them, but users see one flat list."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self, TypeVar

from numlever.errors import unknown
from numlever.settings.kinds import Kind

OtherSettings = TypeVar("OtherSettings", bound="Settings")


@dataclass(frozen=True)
class Setting:
    """The declaration of one setting. A default of None stands for one that depends on the task, size or model."""

    kind: Kind
    help: str
    default: Any = None
    is_flag: bool = True  # False for a setting that only Python callers have, and that run.json leaves out.
    panel: str = ""  # The heading above its flag in `--help`, which `Settings.declared` fills in.

    def as_field(self) -> Any:
        """Returns a dataclass field that holds this setting."""
        return field(default=self.default, metadata={"setting": self})


def setting(kind: Kind, help: str, default: Any = None, *, is_flag: bool = True) -> Any:
    """Returns a field that holds one setting."""
    return Setting(kind, help, default, is_flag).as_field()


def group(settings_class: "type[Settings]") -> Any:
    """Returns a field that holds a whole group of settings."""
    return field(default_factory=settings_class, metadata={"group": settings_class})


def borrowed(settings_class: "type[Settings]", name: str) -> Any:
    """Returns a field that is declared like the setting `name` of another class."""
    return settings_class.declared()[name].as_field()


def flag_of(name: str) -> str:
    """Returns the command-line flag of a setting."""
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, eq=False)
class Settings:
    """The base of every class of settings. Making an instance parses and checks each value."""

    panel: ClassVar[str] = "Experiment"
    # A variant of a shared group names here the settings that users do not get. Those keep their defaults.
    omitted: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for member in fields(self):
            if declaration := member.metadata.get("setting"):
                given = getattr(self, member.name)
                parsed = declaration.default if given is None else declaration.kind.convert(flag_of(member.name), given)
                object.__setattr__(self, member.name, parsed)

    @classmethod
    def declared(cls) -> dict[str, Setting]:
        """Returns the declaration of every setting by name, including those inside groups."""
        declarations: dict[str, Setting] = {}
        for member in fields(cls):
            if "group" in member.metadata:
                declarations |= member.metadata["group"].declared()
            elif member.name not in cls.omitted:
                declarations[member.name] = replace(member.metadata["setting"], panel=cls.panel)
        return declarations

    @classmethod
    def flags(cls) -> dict[str, Setting]:
        """Returns the declarations of the settings that the command line and study files have too."""
        return {name: declaration for name, declaration in cls.declared().items() if declaration.is_flag}

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Returns the settings for flat values, and refuses a name that would be ignored."""
        known = list(cls.declared())
        for name in values.keys() - known:
            raise unknown("setting", name, known)
        return cls._picked_from(values)

    @classmethod
    def _picked_from(cls, values: Mapping[str, Any]) -> Self:
        arguments = {}
        for member in fields(cls):
            if "group" in member.metadata:
                arguments[member.name] = member.metadata["group"]._picked_from(values)
            else:
                arguments[member.name] = values.get(member.name)
        return cls(**arguments)

    def flat(self) -> dict[str, Any]:
        """Returns the value of every setting by name, including those inside groups."""
        values: dict[str, Any] = {}
        for member in fields(self):
            value = getattr(self, member.name)
            values |= value.flat() if "group" in member.metadata else {member.name: value}
        return {name: value for name, value in values.items() if name not in self.omitted}

    def changed(self, **changes: Any) -> Self:
        """Returns a copy in which some settings have other values, whichever group they are in."""
        return self.of(self.flat() | changes)

    def narrowed(self, settings_class: type[OtherSettings], **changes: Any) -> OtherSettings:
        """Returns settings of another class, with the values of these wherever the two classes share a name."""
        names = settings_class.declared()
        common = {name: value for name, value in self.flat().items() if name in names}
        return settings_class.of(common | changes)
