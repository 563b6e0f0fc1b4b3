"""From recipes and options to points."""

from collections import Counter

import pytest

TCLNET, SEMCSINET = "tclnet-uma-cr16", "semcsinet-sf-cr16"


def test_an_axis_multiplies_only_the_points_that_read_it(resolve_options):
    points = resolve_options(
        model=f"context,{TCLNET},{SEMCSINET},etype2",
        feedback="channel",
        coder="hybrid,fixed",
        c="0,1",
        quality="10,20,30",
        snr_db="none,0",
        code_rate="0.3,0.5",
        seed="1,2",
        rank="none",
    ).points
    uplink_count = 1 + 2 * 2
    expected = {
        "context": 3 * uplink_count,
        TCLNET: (2 + 1) * uplink_count,
        "etype2": uplink_count,
        SEMCSINET: 5,
    }
    assert Counter(point.model for point in points) == expected
    joint = [point.settings for point in points if point.model == SEMCSINET]
    assert [(each.get("snr_db"), each["seed"], each.get("side_channel")) for each in joint] == [
        (None, 1, None),
        *((0, seed, side_channel) for side_channel in ("charged", "free") for seed in (1, 2)),
    ]


def test_fading_options_multiply_only_the_points_that_they_affect(resolve_options):
    points = resolve_options(
        snr_db="none,5", uplink="rayleigh,tdl-c", uplink_delay_spread_ns="100,300"
    ).points
    assert [
        (each.settings.get("uplink"), each.settings.get("uplink_delay_spread_ns")) for each in points
    ] == [
        (None, None),
        ("rayleigh", None),
        ("tdl-c", 100),
        ("tdl-c", 300),
    ]


def test_max_bits_limits_a_codebook_only_if_it_is_not_another_schemes_rate(resolve_options):
    alone, beside = (
        resolve_options(model=model, max_bits="40,60").points for model in ("etype2", "etype2,context")
    )
    assert [point.settings.get("max_bits") for point in alone] == [40, 60]
    assert [point.settings.get("max_bits") for point in beside] == [None, 40, 60]


def test_a_recipe_with_a_bom_and_crlf_takes_grids_and_overrides(resolve_options, tmp_path):
    text = "limit = 4\nsnr_db = 3\n[[grid]]\nquality = [10, 20]\n[[grid]]\nmax_bits = 99\nsnr_db = 7"
    (path := tmp_path / "recipe.toml").write_text(text, "utf-8-sig", newline="\r\n")
    plain, overridden = resolve_options(path), resolve_options(path, snr_db="1", limit=2)
    assert [point.settings["snr_db"] for point in plain.points] == [3, 3, 7]
    assert [point.settings["snr_db"] for point in overridden.points] == [1, 1, 1]
    assert (plain.recipe.limit, overridden.recipe.limit) == (4, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--snr 5", "--snr-db"),
        ("--c", "requires an argument"),
        ("--c 0,1", "c applies to no point of this sweep"),
        ("--channel-uses 100", "give snr_db too"),
        ("--quality 10 20", "join values with commas"),
        ("--quality 10,,20", "valid number"),
        ("--quality 101", "less than or equal to 100"),
        ("--snr-db nan", "finite"),
        ("--snr-db 0:10", "FIRST:LAST:STEP"),
        ("--snr-db 0:10:0", "FIRST:LAST:STEP"),
        ("--snr-db 0:10:1e-9", "up to 10,000"),
        ("--snr-db 0:10:0.01 --quality 0:100:1", "at most 10,000 points"),
        ("--layout 8", "such as 8x4"),
        ("--options depth", "KEY=VALUE"),
        (f"--model {TCLNET} --quantiser-bits 5,9", "quantiser_bits 9"),
        (f"--model {TCLNET} --feedback eigenvector", "eigenvector feedback applies to no point"),
        ("--model nothing", "'nothing'"),
        ("--limit 0", "limit"),
        ("missing.toml", "No such file"),
    ],
)
def test_an_invalid_option_is_refused_in_one_line_before_any_work(
    cli, csi_path, tmp_path, arguments, message
):
    result = cli("sweep", csi_path, "--out", tmp_path / "out", *arguments.split())
    assert result.status == 2 and message in result.err and result.err.count("\n") == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"c = [", "not valid TOML"),
        ("c = 1".encode("utf-16"), "UTF-8"),
        (b"format_version = 2", "format_version"),
        (b"snr = 2", "try snr_db"),
        (b"quality = []", "no values"),
        (b"quality = true", "true or false"),
        (b"layout = 1979-05-27", "such as 8x4"),
        (b"model = 3", "an id, a directory"),
        (b"[grid]\nquality = 1", "[[grid]]"),
        (b"[[grid]]\nlimit = 1", "whole sweep"),
        (b"[[published]]\nlabel = 'x'\npayload_bits = [1]\nnmse_db = [1, 2]", "one length"),
        (b"[[published]]\nlabel = 'x'\nbits = [1]\nnmse_db = [1]", "no plot shows bits"),
    ],
)
def test_an_invalid_recipe_is_refused_in_one_line(cli, csi_path, tmp_path, content, message):
    (path := tmp_path / "recipe.TOML").write_bytes(content)
    result = cli("sweep", path, csi_path, "--out", tmp_path / "out")
    assert result.status == 2 and message in result.err and result.err.count("\n") == 1
