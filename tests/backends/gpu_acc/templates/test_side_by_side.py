from tests.support.gpu_updates import check
from ulna.runtime.model import time_steps


def test_an_update_shares_a_launch_with_what_does_not_depend_on_it(gpu):
    kernels = [str(each.step.kernel) for each in time_steps(*check())]
    kinds = [[part.partition("[")[0].rpartition(" ")[0] for part in each.split(" + ")] for each in kernels]
    assert kinds == [["map", "map"], ["ordered map", "map"], ["ordered map"]]
