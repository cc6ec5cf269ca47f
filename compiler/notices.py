"""Warnings that both the front end and the passes give."""

import logging


def warn_of_no_general_form(cause: str) -> None:
    """The general form could not be compiled without the sizes that the usual form's assumptions settle."""
    logging.getLogger(__name__).warning(
        "a run in which inputs differ in a size of one name is an error, since the model cannot be compiled for all "
        "such sizes (%s); if they are meant to differ, give each input's --shape",
        cause,
    )
