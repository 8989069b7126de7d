"""Rules that the recorded Darknet cases do not cover, and what bad files are told."""

import struct

import numpy as np
import pytest

import netlap_engine
from netlap_engine import ModelError, NetlapWarning, UnsupportedError, UsageError
from tests.engine.graphs import assert_close

NET = "[net]\nchannels=4\nheight=2\nwidth=3\n"
LINEAR = "[convolutional]\nfilters=2\nactivation=linear\n"
X = np.random.default_rng(0).standard_normal((4, 2, 3), np.float32)
HEADER = struct.pack("<iiiQ", 0, 2, 0, 0)


@pytest.fixture
def load(tmp_path):
    def load(layers, *values, net=NET, **options):
        cfg, weights = tmp_path / "模型 a.cfg", tmp_path / "模型 a.weights"
        cfg.write_text(net + layers)
        weights.unlink(missing_ok=True)
        weights.write_bytes(HEADER + b"".join(np.asarray(array, "<f4").tobytes() for array in values))
        return netlap_engine.load(cfg, weights if values else None, **options)

    return load


def result(net):
    with net.compile("reference") as reference, net.compile("cpu") as cpu:
        (expected,), (got,) = reference.run(X).values(), cpu.run(X).values()
    assert_close(got, expected)
    return expected


def per_channel(*values):
    return np.array(values)[:, None, None]


def test_a_standalone_batchnorm_has_a_bias_in_one_fork_only(load):
    scale, mean, variance, bias = [1, 2, 3, 4], [0, 1, 0, 1], [4, 4, 1, 1], [5, 6, 7, 8]
    expected = per_channel(*scale) * (X - per_channel(*mean)) / np.sqrt(per_channel(*variance))
    assert_close(result(load("[batchnorm]\n", scale, mean, variance)), expected)
    with_bias = load("[batchnorm]\n", bias, scale, mean, variance, fork="AlexeyAB")
    assert_close(result(with_bias), expected + per_channel(*bias))


def test_flipped_weights_are_stored_transposed(load):
    weights = np.arange(8).reshape(2, 4)
    assert_close(
        result(load(LINEAR + "flipped=1\n", [0, 0], weights.T)), result(load(LINEAR, [0, 0], weights))
    )


def test_a_shared_convolution_takes_nothing_from_the_file(load):
    square = "[convolutional]\nfilters=4\nactivation=linear\n"
    assert_close(result(load(square + square + "share_index=-1\n", [1] * 4, 2 * np.eye(4))), 4 * X + 3)


@pytest.mark.parametrize(
    ("option", "values"),
    [("dontload=1", [[0], [1, 1]]), ("batch_normalize=1\ndontloadscales=1", [[0, 0], [1] * 8, [0], [1, 1]])],
)
def test_weights_that_are_not_in_the_file_do_not_move_its_position(load, option, values):
    with pytest.warns(NetlapWarning, match="synthetic"):
        net = load(f"{LINEAR}{option}\n[convolutional]\nactivation=linear\n", *values)
    with net.compile("reference", outputs=["layer_0", "layer_1"]) as runner:
        first, second = runner.run(X).values()
    assert_close(second[0], first.sum(0))


@pytest.mark.parametrize(
    ("options", "stored", "factor"),
    [
        ("weights_type=per_feature", [2, 3], 5),
        ("weights_type=per_channel", [1, 2, 3, 4, 1, 1, 1, 1], per_channel(2, 3, 4, 5)),
        ("weights_type=per_feature\nweights_normalization=relu", [-2, 3], 3 / 3.0001),
        ("weights_type=per_feature\nweights_normalization=softmax", [1, 1], 2 / 2.0001),
    ],
)
def test_a_weighted_shortcut(load, options, stored, factor):
    assert_close(result(load(f"[dropout]\n[shortcut]\nfrom=0\n{options}\n", stored)), X * factor, 1e-6)


@pytest.mark.parametrize(
    ("name", "shares"),
    [
        ("normalize_channels", np.maximum(X, 0)),
        ("normalize_channels_softmax", np.exp(X)),
        ("normalize_channels_softmax_maxval", np.exp(X - X.max(0))),
    ],
)
def test_activations_across_channels(load, name, shares):
    assert_close(result(load(f"[activation]\nactivation={name}\n")), shares / (shares.sum(0) + 1e-4), 1e-6)


def test_relu6_does_what_it_was_meant_to(load):
    assert_close(
        result(load("[upsample]\nstride=1\nscale=9\n[activation]\nactivation=relu6\n")), np.clip(9 * X, 0, 6)
    )


def test_lrn_has_darknets_running_sum(load):
    norms, squares = np.empty_like(X), 0.1 * X * X
    norms[0] = 2 + squares[0]
    for k in range(1, 4):
        norms[k] = norms[k - 1] - (squares[k - 2] if k >= 2 else 0) + (squares[k + 1] if k < 3 else 0)
    assert_close(result(load("[lrn]\nsize=3\nalpha=.1\nkappa=2\n")), X * norms**-0.75)


def test_scale_channels_by_a_plane(load):
    layers = "[dropout]\n[convolutional]\nactivation=linear\n[scale_channels]\nfrom=0\nscale_wh=1\n"
    assert_close(result(load(layers, [0], [1, 0, 0, 0])), X * X[0])


def test_strides_may_differ_by_axis(load):
    assert_close(result(load("[maxpool]\nsize=1\nstride_x=2\n")), X[:, :, ::2])


def test_a_yolov1_head_can_normalise_its_classes(load):
    got = result(load("[detection]\nclasses=19\nside=1\nnum=1\ncoords=4\nsoftmax=1\n")).ravel()
    assert_close(got, np.append(np.exp(X.flat[:19]) / np.exp(X.flat[:19]).sum(), X.flat[19:]))


def test_the_fork_follows_the_features_used_and_is_recorded(load):
    assert load(LINEAR).metadata["fork"] == "pjreddie"
    assert load(LINEAR + "dilation=1\n").metadata["fork"] == "AlexeyAB"
    with pytest.warns(NetlapWarning, match=r"a\.cfg:8: pjreddie's fork ignores stride_x"):
        assert result(load(LINEAR + "stride_x=2\n", fork="pjreddie")).shape == (2, 2, 3)
    with pytest.raises(UsageError, match="did you mean 'AlexeyAB'"):
        load(LINEAR, fork="alexeyAB")


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("[convolutional]\nactivation=leeky\n", r":6: .*no activation 'leeky'; like it, we use relu"),
        ("[convolutional]\nactivation=linear # none\n", r":6: using linear; Darknet would"),
        (LINEAR + "filters=3\n", r":6: filters is set again on line 8"),
        ("[convolutional]\nsize=1.9\n", r":6: size: '1.9' is read as 1"),
        ("[convolutional]\nactivation=Leaky\n", r":6: .*we use relu; did you mean 'leaky'"),
        ("[convolutional]\nFilters=2\n", r":6: like Darknet, we ignore 'Filters'; did you mean 'filters'"),
        (LINEAR + "batch_normalise=1\n", r":8: .*did you mean 'batch_normalize'"),
        (LINEAR + "pad=2\n", r":8: as in Darknet, pad=2 means half the size, 0"),
        (LINEAR + "size=3\npad=1\npadding=2\n", r":9: as in Darknet, pad=1 means half the size, 1"),
        ("[maxpool]\npad=1\n", r":6: like Darknet, we ignore pad in a pool"),
        ("[convolutional]\nfilters=6\n[yolo]\nclasses=1\nanchors=3\n", r":9: num=1 needs 2 numbers, not 1"),
    ],
)
def test_darknets_quiet_surprises_are_spoken(load, layers, message):
    with pytest.warns(NetlapWarning, match=message):
        load(layers)


def test_real_cfgs_and_their_keys_for_training_get_no_warning(shared, recwarn):
    for name in ("yolov4-tiny", "yolov2-tiny", "yolov1-tiny", "vgg-16", "cifar"):
        netlap_engine.load(shared / f"models/darknet/{name}.cfg")
    assert not recwarn.list


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.replace("=", "\t= ").replace("]\n", "] # caf\xe9\n\n").rstrip().encode("latin-1"),
    ],
)
def test_a_cfg_reads_the_same_however_it_was_saved(load, tmp_path, rewrite):
    (tmp_path / "other.cfg").write_bytes(rewrite(NET + LINEAR))
    assert np.array_equal(result(netlap_engine.load(tmp_path / "other.cfg")), result(load(LINEAR)))


@pytest.mark.parametrize(
    ("layers", "error", "message"),
    [
        ("[dropout]\n[lstm]\n", UnsupportedError, r":6: layer_1 \[lstm\]: recurrent"),
        (LINEAR + "xnor=1\n", UnsupportedError, r":8: layer_0 \[convolutional\]: xnor=1"),
        ("[maxpol]\n", ModelError, r":5: .*did you mean 'maxpool'"),
        (LINEAR + "stride=0\n", ModelError, r":8: .*stride is 0"),
        (LINEAR + "size=-3\n", ModelError, r":8: .*size is -3"),
        (LINEAR + "size=9\n", ModelError, r":5: .*9x9 window does not fit the 2x3 input"),
        (LINEAR + "groups=3\n", ModelError, r":8: .*3 groups do not divide"),
        ("[convolutional]\nfilters=2000000000\n", ModelError, r":5: .*over the limit"),
        ("[route]\nlayers=0\n", ModelError, r":6: .*not an earlier layer"),
        ("[dropout]\n[shortcut]\n", ModelError, r":6: .*needs from="),
        ("[dropout]\n[upsample]\n[route]\nlayers=0,1\n", ModelError, r":7: .*cannot join 4x2x3 and 4x4x6"),
        ("[dropout]\n[upsample]\n[shortcut]\nfrom=0,0\n", ModelError, r":7: .*AlexeyAB's fork cannot add"),
        ("[yolo]\nclasses=80\n", ModelError, r":5: .*need 85 channels, but the layer before gives 4"),
        ("[yolo]\nnum=1\nclasses=0\n", ModelError, r":7: .*classes is 0"),
        ("[maxpool]\npadding=-3\n", ModelError, r":6: .*padding is -3"),
        ("[softmax]\ntemperature=1e99\n", ModelError, r":6: .*temperature is too large"),
        ("[dropout]\n[shortcut]\nfrom=0\nweights_type=per_chanel\n", ModelError, r":8: .*'per_channel'"),
        ("[detection]\n", UnsupportedError, r":5: .*coords=1"),  # a default has no line of its own
        ("stray words\n", ModelError, r":5: expected \[section\] or key=value"),
        ("", ModelError, r":1: no layer follows"),
    ],
)
def test_a_bad_cfg_is_told_its_line_and_cause(load, layers, error, message):
    with pytest.raises(error, match=r"a\.cfg" + message):
        load(layers)


def test_a_bad_input_size_is_told_its_line(load):
    with pytest.raises(ModelError, match=r"a\.cfg:3: \[net\]: height is 0"):
        load(LINEAR, net=NET.replace("height=2", "height=0"))


@pytest.mark.parametrize(("count", "cause"), [(9, "ends in layer_0"), (11, "left over")])
def test_the_size_of_a_weights_file_is_checked(load, count, cause):
    with pytest.raises(ModelError, match=rf"a\.weights: {20 + 4 * count} bytes, but .* needs 60; .*{cause}"):
        load(LINEAR, [1] * count)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>\n<html>", "web page"),
        (HEADER, "binary file"),
        (b"", "empty"),
    ],
)
def test_wrong_downloads_are_named(tmp_path, contents, cause):
    (tmp_path / "a.cfg").write_bytes(contents)
    with pytest.raises(ModelError, match=cause):
        netlap_engine.load(tmp_path / "a.cfg")


def test_a_size_in_capitals_is_told_from_a_missing_one(tmp_path):
    (tmp_path / "a.cfg").write_text("[net]\nWidth=4\nheight=4\nchannels=3\n[maxpool]\n")
    with pytest.raises(ModelError, match="it needs width; keys are in lower case"):
        netlap_engine.load(tmp_path / "a.cfg")
