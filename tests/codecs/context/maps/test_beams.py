import numpy as np
import pytest

from csilink.codecs.context.maps.beams import find_grid, from_map, get_peak_cell, to_map
from csilink.codecs.context.maps.state import MapGeometry, count_max_ring_cells, count_rings, list_ring


def make_path(rows, layout, delay, beams):
    """`beams` are in bins along the array's columns, rows and polarisations."""
    column, row, polarisation = (
        np.exp(2j * np.pi * beam * np.arange(n) / n) for beam, n in zip(beams, layout, strict=True)
    )
    antennas = np.kron(polarisation, np.kron(row, column))
    return np.outer(np.exp(-2j * np.pi * delay * np.arange(rows) / rows), antennas).astype(np.complex64)


@pytest.mark.parametrize("layout", [(32, 1, 1), (8, 4, 1), (16, 2, 1), (8, 2, 2), (3, 5, 2), (2, 1, 1)])
def test_a_path_between_bins_becomes_the_one_middle_cell(layout):
    path = make_path(52, layout, 40.625, (1.25, 0.75, 0.5))
    cells = np.abs(to_map(path, find_grid(path, layout, 8))) / np.linalg.norm(path)
    assert cells[get_peak_cell(52, layout)] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("layout", [(32, 1, 1), (8, 4, 1), (16, 2, 1), (8, 2, 2)])
def test_the_layout_is_found_when_the_config_has_none(layout):
    assert find_grid(make_path(20, layout, 3, (1.25, 1.25, 1)), None, 8).layout == layout


def test_leakage_is_in_phase_with_its_peak():
    path = make_path(16, (8, 1, 1), 2.3, (5.4, 0, 0))
    cells = to_map(path, find_grid(path, (8, 1, 1), 1))
    np.testing.assert_allclose((cells / cells[8, 4]).imag, 0, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "layout"), [((1, 1), None), ((8, 2), None), ((56, 3), None), ((13, 24), (4, 3, 2))]
)
def test_the_transform_is_unitary(shape, layout):
    response = np.random.default_rng(0).normal(size=(*shape, 2)).astype(np.float32).view(np.complex64)[..., 0]
    grid = find_grid(response, layout, 8)
    cells = to_map(response, grid)
    assert np.linalg.norm(cells) == pytest.approx(np.linalg.norm(response), rel=1e-5)
    assert np.unravel_index(np.abs(cells).argmax(), shape) == get_peak_cell(shape[0], grid.layout)
    np.testing.assert_allclose(from_map(cells, grid), response, atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "layout"), [(1, (1, 1, 1)), (8, (2, 1, 1)), (3, (4, 2, 2)), (33, (7, 1, 1))]
)
def test_the_rings_cover_each_cell_once(rows, layout):
    columns = int(np.prod(layout))
    geometry = MapGeometry(rows, columns, *get_peak_cell(rows, layout), 0, 0, 16, count_rings(rows, columns))
    cells, seen = np.empty((1000, 2), np.int32), []
    for ring in range(geometry.rings):
        count = list_ring(geometry, ring, cells)
        assert count <= count_max_ring_cells(geometry)
        seen += cells[:count].tolist()
    assert sorted(seen) == [list(cell) for cell in np.ndindex(rows, columns)]
