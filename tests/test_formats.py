import contextlib

import numpy as np
import pytest
from pgmpy import readwrite
from support import DATA, close, needs_data, random_network

import graphs
from graphs import ModelError

PGMPY = {".bif": "BIFReader", ".xmlbif": "XMLBIFReader", ".net": "NETReader", ".xdsl": "XDSLReader"}
UAI = "BAYES\n3\n2 2 2\n3\n1 0\n1 1\n3 0 1 2 # the child is last\n2 .3 .7\n2 .6 .4\n8 .1 .9 .2 .8 .5 .5 .9 .1\n"


def asymmetric():
    net = graphs.Network("pair")
    net.chance("a", ["x", "y"], [0.3, 0.7])
    net.chance("b", ["x", "y"], [0.6, 0.4])
    net.chance("c", ["x", "y"], [[[0.1, 0.9], [0.2, 0.8]], [[0.5, 0.5], [0.9, 0.1]]], parents=["a", "b"])
    return net


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pgmpy", "ignore::pyparsing.PyparsingDeprecationWarning")
@pytest.mark.parametrize("ending", PGMPY)
@pytest.mark.parametrize("seed", range(3))
def test_random_networks_round_trip_and_pgmpy_reads_them(tmp_path, ending, seed):
    net, path = random_network(np.random.default_rng(seed), zeros=0.1), tmp_path / f"net{ending}"
    graphs.write(net, path)
    for back in (
        graphs.read(path),
        graphs.Network.from_pgmpy(getattr(readwrite, PGMPY[ending])(str(path)).get_model()),
    ):
        for name in net:
            assert back.table(name).index.names == net.table(name).index.names
            assert back.states[name] == net.states[name]
            close(back.table(name), net.table(name), 1e-15)


@pytest.mark.parametrize("ending", [*PGMPY, ".uai"])
def test_parent_order_and_the_way_a_file_is_saved(tmp_path, ending):
    path = tmp_path / f"net{ending.upper()}"
    path.write_text(UAI) if ending == ".uai" else graphs.write(asymmetric(), path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().strip().replace(b"\n", b" \r\n"))
    posterior = graphs.infer(graphs.read(path))
    close(posterior["2" if ending == ".uai" else "c"].iloc[0], 0.3 * (0.06 + 0.08) + 0.7 * (0.3 + 0.36))


@pytest.mark.parametrize("ending", [".xml", ".net", ".xdsl"])
def test_decisions_and_utilities_round_trip(tmp_path, ending):
    net = asymmetric()
    net.decision("act", ["go", "stay"], sees=["c"])
    net.utility("gain", [[5, 0], [-2, 1]], parents=["a", "act"])
    graphs.write(net, tmp_path / f"net{ending}")
    close(graphs.decide(graphs.read(tmp_path / f"net{ending}")).expected_utility, graphs.decide(net).expected_utility)
    with pytest.raises(ModelError, match="BIF cannot hold the decision node 'act'"):
        graphs.write(net, tmp_path / "net.bif")


def test_odd_names_are_kept_or_refused(tmp_path):
    net = graphs.Network()
    net.chance("<b>$x_&", ["a, b", '"é"'], [0.5, 0.5])
    graphs.write(net, tmp_path / "net.xmlbif")
    assert graphs.read(tmp_path / "net.xmlbif").states == net.states
    for ending in (".bif", ".net"):
        with pytest.raises(ModelError, match="cannot be written"):
            graphs.write(net, tmp_path / f"net{ending}")
    assert [path.name for path in tmp_path.iterdir()] == ["net.xmlbif"]


def test_xml_entities_are_never_resolved(tmp_path):
    (tmp_path / "secret").write_text("hidden")
    path = tmp_path / "net.xml"
    path.write_text(
        f'<!DOCTYPE BIF [<!ENTITY e SYSTEM "{(tmp_path / "secret").as_uri()}">]><BIF><NETWORK>&e;</NETWORK></BIF>'
    )
    with pytest.raises(ModelError, match="entities"):
        graphs.read(path)


@pytest.mark.parametrize("ending", [*PGMPY, ".uai"])
def test_damaged_files_give_a_network_or_an_error_that_names_them(tmp_path, ending):
    path, rng = tmp_path / f"net{ending}", np.random.default_rng(0)
    path.write_text(UAI) if ending == ".uai" else graphs.write(asymmetric(), path)
    whole = path.read_bytes()
    for cut in (0, len(whole) // 3, 9 * len(whole) // 10):
        path.write_bytes(whole[:cut])
        with pytest.raises(ModelError, match=path.name):
            graphs.read(path)
    for _ in range(12 if ending == ".bif" else 400):
        start = rng.integers(len(whole))
        filler = [b"", b"9", b"-", b'"', b"{", b")", b"\xff", b"nan", whole[start // 2 : start]][rng.integers(9)]
        path.write_bytes(whole[:start] + filler + whole[start + rng.integers(8) :])
        with contextlib.suppress(ModelError):
            close(graphs.infer(graphs.read(path)).log_evidence, 0)


@needs_data
@pytest.mark.parametrize(
    ("file", "nodes"),
    [
        *(("bif/cancer.bif", 5), ("bif/earthquake.bif", 5), ("bif/survey.bif", 6), ("bif/child.bif", 20)),
        *(("bif/andes.bif", 223), ("bif/pigs.bif", 441), ("net/test2.net", 19), ("xmlbif/insurance.bifxml", 27)),
    ],
)
def test_public_files_can_be_queried(file, nodes):
    posterior = graphs.infer(graphs.read(DATA / "nets" / file))
    close([posterior[name].sum() for name in posterior], np.ones(nodes))


@needs_data
@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("xdsl/benefits.xdsl", {"Benefits": 0.54932185}),
        ("xdsl/CarProblem.xdsl", {"St": 0.931784}),
        (
            "uai/ChestClinic.uai",
            dict(zip("01234567", [0.5, 0.45, 0.055, 0.01, 0.0104, 0.064828, 0.11029, 0.435971], strict=True)),
        ),
        (
            "net/asia.net",
            dict(zip("SBLATEXD", [0.5, 0.45, 0.055, 0.01, 0.0104, 0.064828, 0.11029, 0.435971], strict=True)),
        ),
        ("uai/cancer.uai", dict(zip("01234", [0.2, 0.32, 0.08, 0.32, 0.616], strict=True))),
        ("uai/dog.uai", {"2": 0.40563}),
        ("xmlbif/dog.bifxml", {"dog-out": 0.39583}),
    ],
)
def test_public_files_give_their_published_marginals(file, expected):
    posterior = graphs.infer(graphs.read(DATA / "nets" / file))
    close([posterior[name].iloc[0] for name in expected], list(expected.values()), 1e-6)


@needs_data
@pytest.mark.parametrize(("file", "expected"), [("net/alarm.net", 0.08828599), ("xmlbif/alarm.bifxml", 0.09830276)])
def test_alarm_in_other_formats_agrees_with_pyagrum(file, expected):
    close(graphs.infer(graphs.read(DATA / "nets" / file), {"BP": "LOW"})["HISTORY"]["TRUE"], expected, 1e-6)


@needs_data
@pytest.mark.parametrize(
    ("file", "utility"),
    [
        ("OilWildcatter.xml", 22.5),
        ("ClemenFigure04.12.xml", 4.6348),
        ("Pinball.xml", 276.25),
        ("Pinball.xdsl", 276.25),
        ("decAsia.xml", 47.55222),
    ],
)
def test_public_influence_diagrams(file, utility):
    close(graphs.decide(graphs.read(DATA / "nets/influence" / file)).expected_utility, utility, 1e-6)


@needs_data
@pytest.mark.parametrize(
    ("file", "place"),
    [("net/test1.net", "Node 'C4'.*sum to 100"), ("uai/pedigree1.uai", "Node '0'.*189 = 0.*sum to 0")],
)
def test_unnormalised_public_files_name_the_place(file, place):
    with pytest.raises(ModelError, match=place):
        graphs.read(DATA / "nets" / file)
