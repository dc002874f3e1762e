"""How many cores, and which instructions, a process may use."""

import os

import pytest
from cpu.simulated import SIMULATED

from nnapy.drivers.cpu import processor
from nnapy.drivers.cpu.codegen.targets import TARGETS
from nnapy.graph import BadData

VERSION_1 = "5:memory:/other\n4:cpu,cpuacct:/pod\n1:name=systemd:/pod\n"
QUOTA, PERIOD = "cpu,cpuacct/{}cpu.cfs_quota_us", "cpu,cpuacct/{}cpu.cfs_period_us"
GROUPS = {
    "no files": ("0::/\n", {}, None),
    "unlimited": ("0::/\n", {"cpu.max": "max 100000\n"}, None),
    "a container's own root": ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
    "part of a core": ("0::/a\n", {"a/cpu.max": "10000 100000\n"}, 1),
    "rounded up": ("0::/a\n", {"a/cpu.max": "250000 100000\n"}, 3),
    "a tighter parent": ("0::/a/b\n", {"a/cpu.max": "100000 50000\n", "a/b/cpu.max": "800000 100000\n"}, 2),
    "a sibling's": ("0::/a\n", {"b/cpu.max": "100000 100000\n"}, None),
    "a colon in the path": ("0::/pod:x\n", {"pod:x/cpu.max": "300000 100000\n"}, 3),
    "version 1": (VERSION_1, {QUOTA.format("pod/"): "400000\n", PERIOD.format("pod/"): "100000\n"}, 4),
    "version 1 unlimited": (
        VERSION_1,
        {QUOTA.format("pod/"): "-1\n", PERIOD.format("pod/"): "100000\n"},
        None,
    ),
    "version 1 with the host's path": (
        VERSION_1,
        {QUOTA.format(""): "150000\n", PERIOD.format(""): "100000\n"},
        2,
    ),
}


@pytest.mark.parametrize(("membership", "files", "cores"), GROUPS.values(), ids=GROUPS)
def test_quotas(tmp_path, membership, files, cores):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert processor.quota_cores(str(tmp_path), str(tmp_path / "membership")) == cores


def test_a_system_without_control_groups_has_no_quota(tmp_path):
    assert processor.quota_cores(str(tmp_path), str(tmp_path / "missing")) is None


@pytest.mark.parametrize(
    ("asked", "affinity", "quota", "threads"), [(8, 3, None, 3), (8, 6, 2, 2), (2, 6, 4, 2), (1, 6, None, 1)]
)
def test_threads_are_limited_by_affinity_and_quota(monkeypatch, asked, affinity, quota, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(affinity)))
    monkeypatch.setattr(processor, "quota_cores", lambda: quota)
    assert processor.host(asked).threads == threads


def test_a_setting_names_a_lesser_target(monkeypatch):
    runnable = processor.runnable_targets()
    for name, target in {"": runnable[0], "portable": runnable[-1], **{t: t for t in runnable}}.items():
        monkeypatch.setenv("NNAPY_TARGET", name)
        assert processor.host().target == target


def test_a_target_that_the_processor_cannot_run_is_refused_by_name(monkeypatch):
    foreign = next(name for name in TARGETS if name not in processor.runnable_targets())
    monkeypatch.setenv("NNAPY_TARGET", foreign)
    with pytest.raises(BadData, match=f"{foreign}.*runs only"):
        processor.host()


def test_every_target_has_its_requirements():
    names = {name for targets in processor.REQUIREMENTS.values() for name in targets}
    assert names == TARGETS.keys() - SIMULATED
