"""Which features belong to which fork of Darknet, and which we refuse."""

from dataclasses import replace

from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats.darknet.cfg import OptionError, Section

PJREDDIE = "pjreddie"
ALEXEYAB = "AlexeyAB"
FORKS = (PJREDDIE, ALEXEYAB)

ALEXEYAB_LAYERS = {"scale_channels", "sam", "reorg3d", "local_avgpool", "empty", "Gaussian_yolo"}
ALEXEYAB_ACTIVATIONS = {
    "revleaky",
    "swish",
    "mish",
    "hard_mish",
    "gelu",
    "relu6",
    "normalize_channels",
    "normalize_channels_softmax",
    "normalize_channels_softmax_maxval",
}
OWN_OPTIONS: dict[str, dict[str, tuple[str, ...]]] = {
    ALEXEYAB: {
        "net": ("letter_box",),
        "convolutional": ("stride_x", "stride_y", "dilation", "share_index"),
        "maxpool": ("stride_x", "stride_y"),
        "route": ("groups", "group_id"),
        "shortcut": ("weights_type", "weights_normalization"),
        "yolo": ("scale_x_y", "new_coords", "nms_kind", "beta_nms"),
    },
    PJREDDIE: {"shortcut": ("alpha", "beta")},
}

REFUSED_LAYERS = {
    **dict.fromkeys(("rnn", "gru", "lstm", "crnn", "conv_lstm", "history"), "recurrent layers are"),
    **dict.fromkeys(("deconvolutional", "deconv", "l2norm", "iseg", "contrastive"), "this layer is"),
    **dict.fromkeys(("implicit", "implicit_add", "implicit_mul"), "this layer is"),
}
# Options that change what a layer computes, unless they are 0.
REFUSED_OPTIONS = {
    "convolutional": (
        *("xnor", "binary", "bin_output", "antialiasing", "coordconv", "numload"),
        *("sway", "rotate", "stretch", "stretch_sway"),
    ),
    "maxpool": ("maxpool_depth", "antialiasing"),
    "reorg": ("reverse", "flatten", "extra"),
    "reorg3d": ("reverse",),
    "softmax": ("spatial",),
    "region": ("background",),
}


def detect(sections: list[Section]) -> str:
    return ALEXEYAB if any(map(_needs_alexeyab, sections)) else PJREDDIE


def _needs_alexeyab(section: Section) -> bool:
    return (
        section.kind in ALEXEYAB_LAYERS
        or section.text("activation", "") in ALEXEYAB_ACTIVATIONS
        or any(key in section for key in OWN_OPTIONS[ALEXEYAB].get(section.kind, ()))
        or (section.kind == "shortcut" and "," in section.text("from", ""))
    )


def as_read_by(fork: str, section: Section) -> Section:
    """The section without the options that `fork` ignores; an error for what it or we cannot run."""
    if section.kind in REFUSED_LAYERS:
        raise UnsupportedError(f"{REFUSED_LAYERS[section.kind]} not supported")
    for key in REFUSED_OPTIONS.get(section.kind, ()):
        if section.text(key, "0") != "0":
            raise OptionError(key, f"{key}={section.text(key, '')} is not supported", UnsupportedError)
    if fork == PJREDDIE and section.kind in ALEXEYAB_LAYERS:
        raise ModelError(f"only {ALEXEYAB}'s fork has this layer")
    other = ALEXEYAB if fork == PJREDDIE else PJREDDIE
    ignored = [key for key in OWN_OPTIONS[other].get(section.kind, ()) if key in section]
    for key in ignored:
        section.warn(key, f"{fork}'s fork ignores {key}")
    return replace(
        section, options={key: value for key, value in section.options.items() if key not in ignored}
    )
