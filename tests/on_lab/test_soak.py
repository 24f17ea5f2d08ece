from tests.lab.soak import Soak


def test_a_short_soak_loses_and_leaks_nothing(lab, ada, bob):
    soak = Soak(lab, [ada, bob], seed=3)
    soak.run(operations=45, faults=3)
    assert min(soak.done[one] for one in ("_create", "_stop", "_mark")) >= 1
