"""A device that has been reached, and has a runner with which to look at it."""

from pathlib import Path

from netlap.measure.protocol import messages
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.wire import ProtocolError
from netlap.standalone import android, store
from netlap.standalone.building import RUNNER, runner
from netlap.standalone.connections import Connection, last_words
from netlap.standalone.device import Device
from netlap_engine import DeviceError
from netlap_engine.internal import bundle


class Link:
    def __init__(self, connection: Connection, folder: Path) -> None:
        """`folder` is an empty one on this computer."""
        bundle.require_linker()
        self.connection, self.device = connection, Device(folder / "root")
        connection.require_reachable()
        system, architecture = [*connection.ask("uname -s -m").stdout.split()[-2:], "", ""][:2]
        if system != "Linux":
            raise DeviceError(f"netlap-run needs Linux or Android, and this is {system or 'something else'}")
        runner(bundle.target_of(architecture), {}).link(folder / RUNNER)
        self.files = {store.name_of(folder / RUNNER): folder / RUNNER}
        try:
            store.provide(connection, self.files)
            self.look()
        except RoundFailed as failure:
            raise DeviceError(str(failure)) from None
        self.android = android.machine(connection)

    def look(self) -> None:
        """Bring the copy of its files up to date."""
        done = self.connection.ask(self.connection.in_folder(f"./{next(iter(self.files))} --device"))
        if done.returncode:
            raise DeviceError(f"netlap-run does not start there: {last_words(done)}")
        try:
            for line in done.stdout.splitlines():
                self.device.hear(messages.read_message(line.encode()))
        except ProtocolError as error:
            raise DeviceError(f"{error}; does its shell print something as it starts?") from None
