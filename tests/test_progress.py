import moehp
from moehp.progress import listening
from tests.conftest import ROOT


def test_a_listener_hears_the_stages_of_a_refit_and_nothing_after():
    table, stages = ROOT / "examples/results.csv", []
    with listening(lambda stage, share: stages.append(stage)):
        moehp.refit(table, bootstrap=20)
    moehp.refit(table, bootstrap=20)
    assert stages == ["Fitting", "Cross-validating"]
