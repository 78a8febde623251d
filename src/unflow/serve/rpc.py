"""The gRPC services: PredictionService, ModelService, health and reflection."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from unflow.core.errors import InvalidArgumentError
from unflow.formats import schema
from unflow.formats.schema import Message
from unflow.serve import inference, logs
from unflow.serve.config import kind
from unflow.serve.errors import as_serving_error
from unflow.serve.reloads import Reloads
from unflow.serve.repository import Repository, Target
from unflow.serve.rest import check_token

Method = Callable[[Message, float | None], Awaitable[Message]]

_SERVICES = ("PredictionService", "ModelService")
_FULL_NAMES = tuple(f"tensorflow.serving.{name}" for name in _SERVICES)
_MAX_MESSAGE = 2**31 - 1


class RpcApi:
    def __init__(self, repository: Repository, reloads: Reloads) -> None:
        self._repository, self._reloads, self._settings = repository, reloads, repository.settings
        self._health = health.aio.HealthServicer()
        options = {"grpc.max_receive_message_length": _MAX_MESSAGE, "grpc.max_send_message_length": _MAX_MESSAGE}
        options["grpc.so_reuseport"] = int(self._settings.workers > 1)
        self.server = grpc.aio.server(options=list((options | dict(self._settings.grpc_channel_arguments)).items()))
        methods = {
            "Predict": self._inference("Predict", inference.predict),
            "Classify": self._inference("Classify", inference.classify),
            "Regress": self._inference("Regress", inference.regress),
            "MultiInference": self._inference("MultiInference", inference.multi_inference),
            "GetModelMetadata": self._metadata,
            "GetModelStatus": self._status,
            "HandleReloadConfigRequest": self._reload,
        }
        for name in _FULL_NAMES:
            handlers = {
                method.name: self._handler(schema.message(method.input_type.full_name), methods[method.name])
                for method in schema.POOL.FindServiceByName(name).methods
            }
            self.server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.server)
        schema.POOL.AddSerializedFile(health_pb2.DESCRIPTOR.serialized_pb)
        reflection.enable_server_reflection([*_FULL_NAMES, health.SERVICE_NAME], self.server, schema.POOL)

    async def start(self, addresses: list[str]) -> None:
        tls = self._settings.grpc_tls
        for address in addresses:
            if tls is None:
                self.server.add_insecure_port(address)
            else:
                pairs, authority = [(tls.key, tls.certificate)], tls.client_authority
                self.server.add_secure_port(address, grpc.ssl_server_credentials(pairs, authority, bool(authority)))
        for name in ("", *_SERVICES, *_FULL_NAMES):
            await self._health.set(name, health_pb2.HealthCheckResponse.SERVING)
        await self.server.start()

    async def begin_shutdown(self) -> None:
        await self._health.enter_graceful_shutdown()

    def _handler(self, request_kind: Any, method: Method) -> Any:
        async def handle(data: bytes, context: Any) -> bytes:
            try:
                if self._settings.token:
                    metadata = dict(context.invocation_metadata() or ())
                    check_token(self._settings.token, metadata.get("authorization", "").encode())
                seconds = context.time_remaining()
                try:
                    request = request_kind.FromString(data)
                except DecodeError:
                    raise InvalidArgumentError(f"the message is not a {request_kind.DESCRIPTOR.name}") from None
                response = await method(request, None if seconds is None else time.monotonic() + seconds)
                return response.SerializeToString()
            except Exception as error:
                logs.if_unexpected(error)
                failure = as_serving_error(error)
            # Not `abort`: its exception would keep the request, and through it the model, alive.
            context.set_code(grpc.StatusCode[failure.code])
            context.set_details(str(failure))
            return b""

        return grpc.unary_unary_rpc_method_handler(handle)

    def _inference(self, api: str, call: inference.Call) -> Method:
        def method(request: Message, deadline: float | None) -> Awaitable[Message]:
            first = request if api != "MultiInference" else next(iter(request.tasks), kind("InferenceTask")())
            return self._repository.call(_target(first.model_spec), call, request, deadline, (api, "GRPC"))

        return method

    async def _metadata(self, request: Message, _deadline: float | None) -> Message:
        if set(request.metadata_field) != {"signature_def"}:
            raise InvalidArgumentError("the metadata_field must be 'signature_def'")
        version = self._repository.resolve(_target(request.model_spec))
        response = kind("GetModelMetadataResponse")(model_spec=inference.model_spec(version.model, version.number))
        response.metadata["signature_def"].Pack(await self._repository.signature_defs(version))
        return response

    async def _status(self, request: Message, _deadline: float | None) -> Message:
        if not request.model_spec.name:
            raise InvalidArgumentError("Missing ModelSpec")
        statuses = self._repository.statuses(_target(request.model_spec))
        return kind("GetModelStatusResponse")(
            model_version_status=[s | {"version": int(s["version"])} for s in statuses]
        )

    async def _reload(self, request: Message, _deadline: float | None) -> Message:
        await asyncio.shield(
            self._reloads.request(request.config)
        )  # a client that hangs up must not leave it half done
        return kind("ReloadConfigResponse")(status={})


def _target(spec: Message) -> Target:
    choice = spec.WhichOneof("version_choice")
    version = spec.version.value if choice == "version" else None
    return Target(spec.name, version, spec.version_label if choice == "version_label" else None)
