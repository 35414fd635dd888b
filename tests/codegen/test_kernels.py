"""What ptxas makes of every kind of kernel."""

import pytest

from support.cases import ORDERS, VARIANTS, Case
from support.sampling import sampled
from support.sass import assert_sound_machine_code, disassemble, machine_code, wgmma_hazards

pytestmark = pytest.mark.kernels

PLANNED = [case for case in VARIANTS if case.tiling is None]
FORCED = [case for case in VARIANTS if case.tiling is not None]
LAYERS = [
    Case(m=m, k=k, n=n, stored=order)
    for k, n, row_counts in ((8192, 28672, (1, 16, 32, 64, 128, 4096)), (4096, 4096, (1, 16, 128)))
    for m in row_counts
    for order in ORDERS
]


@pytest.mark.parametrize(
    "case", [*sampled(PLANNED, 7), *sampled(FORCED), *sampled(LAYERS)], ids=str
)
def test_no_spill_no_serialised_wgmma_and_no_hazard(case):
    with case.overrides():
        assert_sound_machine_code(case.fn, *case.abstract_arguments())


@pytest.mark.parametrize("order", ORDERS)
def test_a_swapped_result_is_stored_as_vectors(order):
    case = Case(m=128, k=8192, n=28672, stored=order)
    instructions = disassemble(machine_code(case.fn, *case.abstract_arguments())[0].image)
    stores = [instruction for instruction in instructions if "STG" in instruction]
    assert stores
    assert all("STG.E.64" in store for store in stores)


_ISSUE = "HGMMA.64x8x16.F32.BF16 R8, R4, gdesc[UR4], R8, gsb0"
_WAIT = "WARPGROUP.DEPBAR.LE gsb0, 0x0"


@pytest.mark.parametrize("touch", ["FADD R0, R11, R1", "LDS.128 R4, [R0]", "CS2R R6, SRZ"])
def test_the_hazard_check_finds_a_touch_before_the_wait(touch):
    assert wgmma_hazards([_ISSUE, touch, _WAIT, "EXIT"]) == [touch]
    assert wgmma_hazards([".L_x_0", touch, _ISSUE, "@P0 BRA `(.L_x_0)", _WAIT, "EXIT"]) == [touch]
    assert wgmma_hazards([_ISSUE, _WAIT, touch, "EXIT"]) == []
