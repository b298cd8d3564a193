"""`opdock.check`. The command's tests have each kind of fault."""

import numpy
import pytest
from conftest import ROOT

import opdock

CLAMP = ROOT / "examples/nn/clamp.c"


def test_the_language_models_ops_match_their_reference(llm):
    reports = opdock.check(llm, reference=ROOT / "examples/llm/plugin/reference.py")
    assert len(reports) == 8
    notes = {report.op: report.notes for report in reports if report.notes}
    assert notes == {
        "llm.sample": ["its results were not compared: the reference has no function `sample`"]
    }


def test_a_fault_fails_the_test_and_its_case_repeats_it(tmp_path):
    wrong = {"clamp": lambda x, low, high: numpy.clip(x, -1, high)}
    with pytest.raises(AssertionError, match="FAIL small.clamp.*\n *wrong result") as caught:
        opdock.check(CLAMP, reference=wrong, save_in=tmp_path)
    (report,) = caught.value.reports
    assert report.fault.case == tmp_path / "small.clamp.safetensors"
    with pytest.raises(opdock.CheckError) as again:
        opdock.check(CLAMP, reference=wrong, cases=report.fault.case)
    assert again.value.reports[0].fault.detail == report.fault.detail
    opdock.check(CLAMP, "clamp", reference={"clamp": numpy.clip}, cases=report.fault.case)


def test_cases_come_in_order_or_by_name():
    x, seen = numpy.float32([3, -3]), []

    def clamp(x, low, high):
        seen.append((x.tolist(), low, high))
        return numpy.clip(x, low, high)

    cases = {"clamp": [(x, 0.0), {"x": x, "high": numpy.float32(2)}, x]}
    opdock.check(CLAMP, reference={"clamp": clamp}, cases=cases)
    assert seen == [([3, -3], 0, 1), ([3, -3], -1, 2), ([3, -3], -1, 1)]


def test_ctrl_c_in_a_reference_ends_the_check():
    def clamp(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        opdock.check(CLAMP, reference={"clamp": clamp})
