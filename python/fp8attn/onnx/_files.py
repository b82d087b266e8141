"""Reading and writing ONNX models and their external data."""

import contextlib
import mmap
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, NodeProto, TensorProto
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data

from fp8attn._errors import Error
from fp8attn._outputs import StrPath, replace_atomically

#: The fields that lead from a model to an initializer's bytes.
_RAW_DATA_PATH = (7, 5, 9)
_SMALL_BYTES = 4096
#: ONNX Runtime maps external data from offsets that are multiples of the page size.
_DATA_ALIGNMENT = 4096


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [g for a in node.attribute for g in ([a.g] if a.HasField("g") else a.graphs)]


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for subgraph in subgraphs(node):
            yield from all_nodes(subgraph)


def all_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for subgraph in subgraphs(node):
            yield from all_tensors(subgraph)


def _varint(data: mmap.mmap, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[position] & 0x7F) << shift
        position += 1
        if data[position - 1] < 0x80:
            return value, position
    raise DecodeError


def _field(number: int, payload: bytes) -> bytes:
    header, size = bytearray([number << 3 | 2]), len(payload)
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size]) + payload


def _without_weights(data: mmap.mmap, start: int, end: int, depth: int = 0) -> bytes:
    """A message, in which large initializers say where in the file their bytes are."""
    parts = []
    while start < end:
        key, position = _varint(data, start)
        if key & 7 in (0, 2):
            size, position = _varint(data, position)
            size *= key & 7 == 2
        else:
            size = {1: 8, 5: 4}[key & 7]
        if position + size > end:
            raise DecodeError
        if key != _RAW_DATA_PATH[depth] << 3 | 2 or size < _SMALL_BYTES:
            parts.append(data[start : position + size])
        elif depth + 1 < len(_RAW_DATA_PATH):
            inner = _without_weights(data, position, position + size, depth + 1)
            parts.append(_field(key >> 3, inner))
        else:
            place = TensorProto()
            place.external_data.add(key="embedded", value=f"{position} {size}")
            parts.append(place.SerializeToString())
        start = position + size
    return b"".join(parts)


def _is_text(message: Message) -> bool:
    """Protobuf gives a string that is not UTF-8 as bytes."""
    if isinstance(message, TensorProto):
        return isinstance(message.name, str) and all(map(_is_text, message.external_data))
    for field, value in message.ListFields():
        items = [value] if isinstance(value, str | bytes | Message) else value
        if field.type == field.TYPE_MESSAGE and not all(map(_is_text, items)):
            return False
        is_name = field.type == field.TYPE_STRING and field.name != "doc_string"
        if is_name and any(isinstance(item, bytes) for item in items):
            return False
    return True


@dataclass
class Model:
    """A model whose external data stays on disk until it is asked for."""

    proto: ModelProto
    path: Path

    @staticmethod
    def load(path: StrPath, weights: bool = True) -> "Model":
        """Without `weights` the embedded ones stay on disk too, and the model cannot be saved."""
        if os.path.exists(path) and not os.path.isfile(path):
            raise Error(f"{path} is not a regular file")
        proto = ModelProto()
        with open(path, "rb") as file:
            try:
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    is_pointer = data[:30] == b"version https://git-lfs.github"
                    if is_pointer:
                        raise Error(
                            f"{path} is a Git LFS pointer, not the model: run 'git lfs pull'"
                        )
                    proto.ParseFromString(
                        data[:] if weights else _without_weights(data, 0, len(data))
                    )
            except (DecodeError, LookupError, ValueError):
                proto.Clear()
        if not (proto.ir_version and proto.opset_import and proto.graph.output):
            raise Error(f"{path} is not an ONNX model, or is truncated")
        if not _is_text(proto):
            raise Error(f"{path} is damaged: a name in it is not UTF-8")
        if proto.functions:
            try:
                proto = onnx.inliner.inline_local_functions(proto)
            except (RuntimeError, onnx.checker.ValidationError) as error:
                raise Error(f"{path} has functions that cannot be inlined: {error}") from None
        return Model(proto, Path(path))

    @property
    def opset(self) -> int:
        return max((o.version for o in self.proto.opset_import if is_standard(o.domain)), default=1)

    def resolve(self, tensor: TensorProto) -> TensorProto:
        """The tensor with its data."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if not entries:
            return tensor
        loaded = TensorProto()
        loaded.CopyFrom(tensor)
        try:
            if uses_external_data(tensor):
                load_external_data_for_tensor(loaded, str(self.path.parent))
            elif "embedded" in entries:
                offset, size = map(int, entries["embedded"].split())
                with open(self.path, "rb") as file:
                    file.seek(offset)
                    loaded.raw_data = file.read(size)
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise Error(f"cannot read the data of {tensor.name!r}: {error}") from None
        loaded.ClearField("external_data")
        loaded.ClearField("data_location")
        return loaded

    def files(self) -> set[Path]:
        locations = {
            entry.value
            for tensor in all_tensors(self.proto.graph)
            for entry in tensor.external_data
            if entry.key == "location"
        }
        return {self.path, *(self.path.parent / location for location in locations)}

    def save(self, path: StrPath, sources: set[Path]) -> None:
        """External data is copied to one file beside the model. `sources` must stay as they are."""
        path = Path(path)
        data_path = path.with_name(path.name + ".data")
        external = list(filter(uses_external_data, all_tensors(self.proto.graph)))
        with contextlib.ExitStack() as files:
            file = files.enter_context(replace_atomically(path, sources))
            if external:
                data = files.enter_context(replace_atomically(data_path, sources))
            for tensor in external:
                payload = self.resolve(tensor).raw_data
                data.write(bytes(-data.tell() % _DATA_ALIGNMENT))
                place = {"location": data_path.name, "offset": data.tell(), "length": len(payload)}
                data.write(payload)
                tensor.ClearField("external_data")
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
            file.write(self.proto.SerializeToString())
            file.flush()
        self.path = path


def is_standard(domain: str) -> bool:
    return domain in ("", "ai.onnx")
