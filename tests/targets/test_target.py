import configparser
import pickle
from importlib import resources
from pathlib import Path

import pytest

from difftest.errors import InputError
from difftest.targets.target import TARGETS, Target

INI = Target.named().config.read_text()


def saved(folder, data, name="my board.ini"):
    path = folder / name
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def test_default_target():
    target = Target.named()
    assert (target.name, target.macs, target.clock_hz, target.simulator) == ("ethos-u55-128", 128, 500e6, "u55")
    assert pickle.loads(pickle.dumps(target)) == target
    assert Target.named("ethos-u85-2048").simulator == "u85"


@pytest.mark.parametrize("name", TARGETS)
def test_flags_are_those_of_executorch(name):
    from executorch.backends.arm.ethosu import EthosUCompileSpec

    target = Target.named(name)
    spec = EthosUCompileSpec(name, config_ini=str(target.config))
    assert {*target.vela_flags(), "--output-format=raw"} == set(spec.compiler_flags)


def test_figures_are_those_of_vela():
    ours, theirs = configparser.ConfigParser(), configparser.ConfigParser()
    ours.read_string(INI)
    theirs.read_string((resources.files("ethosu") / "config_files/Arm/vela.ini").read_text())
    assert len(ours.sections()) == 8
    for section in ours.sections():
        assert dict(ours[section]) == dict(theirs[section])


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + INI, INI.replace("\n", "\r\n"), INI.replace("=", " = "), INI.replace("500e6", "500e6 ; 500 MHz")],
    ids=["bom", "crlf", "spaced", "inline comment"],
)
def test_the_way_a_file_is_saved_does_not_matter(tmp_path, text):
    assert Target.named(config=saved(tmp_path, text)).fingerprint() == Target.named().fingerprint()


def test_fingerprint_follows_everything_that_changes_the_program(tmp_path):
    targets = [
        Target.named(),
        Target.named("ethos-u55-64"),
        Target.named(memory_mode="Sram_Only"),
        Target.named(system_config="Ethos_U55_Deep_Embedded"),
        Target.named(extra_flags=["--optimise=Size"]),
        Target.named(config=saved(tmp_path, INI.replace("0.125", "0.25"))),
    ]
    assert len({target.fingerprint() for target in targets}) == len(targets)


def test_clock_is_inherited(tmp_path):
    text = INI + "\n[System_Config.Mine]\ninherit=System_Config.Ethos_U55_Deep_Embedded\n"
    assert Target.named(config=saved(tmp_path, text), system_config="Mine").clock_hz == 200e6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "ethos-u55-100"}, "unknown target.*ethos-u55-128"),
        ({"system_config": "Fast"}, "no system configuration 'Fast'.*Ethos_U55_High_End_Embedded"),
        ({"memory_mode": "Big"}, "no memory mode 'Big'.*Shared_Sram"),
        ({"config": Path("absent.ini")}, "cannot read.*absent.ini"),
    ],
)
def test_unknown_names_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Target.named(**options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("core_clock=1\n", "not a Vela configuration"),
        (INI.encode("utf-16"), "not UTF-8"),
        ("", "known: none"),
        (INI.replace("500e6", "fast"), "fast"),
        (INI.replace("core_clock=500e6\n", ""), "no core_clock"),
        (INI.replace("axi0_port=Sram", "axi0_port=Tape"), "Tape"),
    ],
    ids=["no section", "utf-16", "empty", "not a number", "no clock", "unknown memory"],
)
def test_a_bad_file_is_refused_in_one_line(tmp_path, data, message):
    with pytest.raises(InputError, match=message) as raised:
        Target.named(config=saved(tmp_path, data))
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(("key", "typed"), [("Sram_clock_scale", "sram_clock_scale"), ("axi1_port", "axi1_prot")])
def test_a_key_that_vela_would_ignore_is_named(tmp_path, key, typed):
    with pytest.raises(InputError, match=f"would ignore the key '{typed}'; it reads '{key}'"):
        Target.named(config=saved(tmp_path, INI.replace(key, typed)))
