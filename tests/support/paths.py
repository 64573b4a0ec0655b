"""Where the tests find the checkout and their own files."""

from pathlib import Path

SUPPORT = Path(__file__).parent
FIXTURES = SUPPORT.parent / "fixtures"
ROOT = SUPPORT.parents[1]
