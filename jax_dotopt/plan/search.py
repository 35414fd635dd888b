from jax_dotopt.plan.tiling import *
def best_layout(problem, target):
    if problem.right.has_prologue:
        return Layout(problem, Tiling(128,128,128,3,2,drains=True), target)
    c = min(128 if not problem.block else 64, round_up(problem.right.extent, 8))
    if not problem.right.depth_contiguous: c = max(16, 1 << (c-1).bit_length())
    return Layout(problem, Tiling(128, c, 128, 3, reorders=problem.can_reorder and problem.right.extent!=16), target)
