"""Loaded by each Python that a test starts, to pass nnapy's warnings back to the test. See conftest.py."""

import logging
import os


def record_warnings(path):
    """A filter, unlike a handler, leaves what the program prints as it was."""

    def record(entry):
        if entry.levelno >= logging.WARNING:
            with open(path, "a") as file:
                print(entry.getMessage(), file=file)
        return True

    logging.getLogger("nnapy").addFilter(record)
    return record


if path := os.environ.get("NNAPY_TEST_WARNINGS"):
    record_warnings(path)
