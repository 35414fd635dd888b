import pytest

from jax_dotopt.plan.target import Target
from jax_dotopt.runtime.cuda_device import DriverError, driver_version, ordinal_target

pytestmark = pytest.mark.usefixtures("driver")


def test_hopper_is_asked_once_how_many_clusters_fit(driver):
    expected = Target("sm_90", 120, 232448, resident_clusters=(120, 60, 40, 30, 24, 20, 17, 15))
    assert ordinal_target(0) == ordinal_target(0) == expected
    assert [call["call"] for call in driver.take_calls()] == ["retain", "load", "unload", "release"]


def test_an_older_gpu_has_no_clusters(driver):
    assert ordinal_target(1) == Target("sm_86", 120, 232448, resident_clusters=(120,))
    assert driver.take_calls() == []


def test_a_failed_probe_gives_the_context_back(driver):
    driver.fail("cuFuncSetAttribute")
    with pytest.raises(DriverError, match="cuFuncSetAttribute failed with CUDA_ERROR_UNKNOWN"):
        ordinal_target.__wrapped__(0)
    assert [call["call"] for call in driver.take_calls()][-2:] == ["unload", "release"]


def test_a_missing_device_is_an_error():
    with pytest.raises(DriverError, match="cuDeviceGet failed with CUDA_ERROR_INVALID_DEVICE"):
        ordinal_target(2)


def test_driver_version():
    assert driver_version() == "12.8"
