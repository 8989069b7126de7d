"""The group `modern`: today's kinds of network, for pictures, text and speech."""

from zoo import modern_convolutional as convolutional
from zoo import modern_transformers as transformers


def files() -> dict[str, str]:
    """Each file's name and text."""
    networks = {
        "mobilenetv4-small": convolutional.mobilenet_v4(),
        "convnext-tiny": convolutional.convnext(),
        "vit-tiny": transformers.vit(),
        "bert-small": transformers.bert(),
        "whisper-tiny-encoder": transformers.whisper_encoder(),
        "yolo11n-like": convolutional.yolo11(),
    }
    return {f"{name}.param": net.text() for name, net in networks.items()}
