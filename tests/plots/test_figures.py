from csilink.plots.figures import add_legend_below, create_panels, escape_mathtext, render_png


def test_the_legend_has_every_label_as_text_and_no_unlabelled_artist():
    figure, (left, right) = create_panels(2)
    left.errorbar([0, 1], [0, 1], 0.1, capsize=2, label="_baseline")
    left.plot([0, 1], [1, 0])
    left.scatter([0], [1])
    right.errorbar([0, 1], [0, 1], 0.1)
    right.plot([0, 1], [1, 0], label=escape_mathtext("_$\\x{$"))
    add_legend_below(figure)
    assert [text.get_text() for text in figure.legends[0].texts] == ["_baseline", "_\\$\\x{\\$"]
    assert render_png(figure).startswith(b"\x89PNG")
