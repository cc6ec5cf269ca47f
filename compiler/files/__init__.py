"""Files as every layer needs them: locks, and text."""

import os

StrPath = str | os.PathLike[str]
