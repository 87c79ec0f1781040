import pytest

from tests.validation.tuning.probes import FITS


@pytest.fixture
def fits():
    FITS.clear()
    return FITS
