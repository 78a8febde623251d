"""Changes of config, from the file or the RPC. Each reaches every worker, and those that start later."""

import asyncio
import base64
import time
import uuid
from pathlib import Path
from typing import Any

from unflow.core.errors import UnflowError
from unflow.formats.schema import Message
from unflow.serve import logs
from unflow.serve.board import Board
from unflow.serve.config import kind, model_configs, read_text_message
from unflow.serve.errors import ServingError
from unflow.serve.repository import Repository

_OTHERS_WAIT = 120  # seconds that the RPC waits for the other workers


class Reloads:
    def __init__(self, repository: Repository, board: Board, slot: int) -> None:
        self._repository, self._board, self._slot = repository, board, slot
        self._settings = repository.settings
        self._applied: str | None = None
        self._from_file = self._settings.models
        self._complaint = ""
        self._lock = asyncio.Lock()

    async def start(self) -> None:
        if self._board.read("config"):
            await self.follow()
        else:
            await self._repository.configure(self._settings.models)

    async def follow(self) -> None:
        """Apply the config on the board if it is new."""
        async with self._lock:
            posted: dict[str, Any] | None = self._board.read("config")
            if posted is None or posted["id"] == self._applied:
                return
            self._applied = posted["id"]
            message = kind("ModelServerConfig").FromString(base64.b64decode(posted["message"]))
            models = model_configs(message, self._settings.model_root if posted["confined"] else ())
            await self._repository.configure(models)
            self._board.write(f"applied-{self._slot}", self._applied)
            logs.event("ConfigReloaded", f"the config now names {len(models)} models")

    async def poll_file(self, path: Path) -> None:
        try:
            message = await asyncio.to_thread(read_text_message, "ModelServerConfig", path)
            models = model_configs(message)
            if models != self._from_file:
                self._repository.check_labels(models)
                self._post(message, confined=False)
                self._from_file = models
                if any(entry.logging_config.ByteSize() for entry in message.model_config_list.config):
                    logs.warning("FlagIgnored", "logging_config is ignored: requests are not logged")
            self._complaint = ""
        except UnflowError as error:
            if str(error) != self._complaint:
                logs.warning("ConfigRefused", f"keeping the present config: {error}")
            self._complaint = str(error)

    async def request(self, message: Message) -> None:
        if not self._settings.enable_reload_rpc:
            raise ServingError("PERMISSION_DENIED", "reloading by RPC is off; see --enable_reload_rpc")
        models = model_configs(message, self._settings.model_root)
        self._repository.check_labels(models)
        known = {entry.config.name for entry in self._repository.current()}
        self._post(message, confined=True)
        await self.follow()
        give_up = time.monotonic() + _OTHERS_WAIT
        while self._board.read_all("applied") != [self._board.read("config")["id"]] * self._settings.workers:
            if time.monotonic() > give_up:
                raise ServingError("DEADLINE_EXCEEDED", "some workers are still loading the new config")
            await asyncio.sleep(0.02)
        for entry in self._repository.current():
            if entry.latest is None and entry.config.name not in known:
                raise entry.failure()

    def _post(self, message: Message, confined: bool) -> None:
        text = base64.b64encode(message.SerializeToString()).decode()
        self._board.write("config", {"id": uuid.uuid4().hex, "message": text, "confined": confined})
