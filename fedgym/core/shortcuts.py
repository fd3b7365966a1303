"""Telling when a subclass has outdated a shortcut that it inherits."""


def holds(cls: type, shortcut: str, *methods: str) -> bool:
    """Whether `shortcut` may stand in for `methods`: none was overridden after it was written."""
    for base in cls.__mro__:
        if shortcut in vars(base):
            return True
        if any(method in vars(base) for method in methods):
            return False
    return False
