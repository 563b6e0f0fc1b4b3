def test_the_demo_prints_its_three_tables(cli):
    status, out, _ = cli("demo")
    rows = {row[0]: row for row in map(str.split, out.splitlines()) if len(row) == 8 and row[0][1:2] == "."}
    assert status == 0 and list(rows) == ["0.0", "0.2", "0.4", "0.6", "0.8", "1.0"]
    assert float(rows["0.0"][1]) < float(rows["0.4"][1]) < float(rows["1.0"][1])
    assert len({row[2] for row in rows.values()}) == 1  # c is lossless.
    grants = {tuple(row[:2]): row[2:] for row in map(str.split, out.splitlines()) if len(row) == 6}
    assert grants["104", "-10"][-1] == "lost" and float(grants["1664", "10"][-1]) < -20
    bits = [int(row[2]) for row in map(str.split, out.splitlines()) if row[1:2] == ["delivered"]]
    assert len(bits) >= 3 and bits == sorted(set(bits))
