"""Options that name no column of any file. They may be meant for another command's files, so are no error."""

import logging
import re
from difflib import get_close_matches

from warmrank_core.settings import FileSettings

logger = logging.getLogger(__name__)
_OPTIONS = {"label": "--label", "rename": "--rename", "ignore": "--ignore", "types": "--type"}


def loosely(name: str) -> str:
    """`Item ID`, `itemId` and `item_id` are one name."""
    return re.sub(r"[\s_-]+", "", name).casefold()


class OptionUse:
    def __init__(self, options: FileSettings) -> None:
        names = options.label and [options.label], options.rename, options.ignore, options.types
        self._unused = {
            (setting, loosely(name)): name
            for setting, given in zip(_OPTIONS, names, strict=True)
            for name in given or ()
        }
        self._columns: dict[str, str] = {}

    def meet(self, theirs: str, renamed: str) -> None:
        """A column, or a key inside a cell. Only `--rename` does not know it by its new name too."""
        if self._unused and theirs not in self._columns:
            self._columns[theirs] = renamed
            for setting in _OPTIONS:
                self._unused.pop((setting, loosely(theirs)), None)
                if setting != "rename":
                    self._unused.pop((setting, loosely(renamed)), None)

    def notes(self) -> list[str]:
        columns = {loosely(name): name for names in self._columns.items() for name in names}
        return [
            f"{_OPTIONS[setting]} (files.{setting}) did nothing for {name!r}: no file given has such a column"
            + "".join(
                f"; the nearest is {columns[it][:80]!r}" for it in get_close_matches(key, columns, 1, 0)
            )
            + "."
            for (setting, key), name in self._unused.items()
        ]

    def warn(self) -> None:
        for note in self.notes():
            logger.warning("%s", note)
