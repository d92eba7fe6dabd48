"""cudafe++, cicc and ptxas, which nvcc runs for a source and for each of its SMs. The tracer hands them over.

nvcc numbers its temporary files by the whole list of SMs. Each step runs on files with names of its own, so that its
recording serves every list.
"""

import os

from ..container_paths import PYTHONS
from . import caching, step_costs, trace
from .arguments import Option, value_of
from .call import Call, digest, seed_of
from .cell import CellSettings, report
from .file_state import sha256_of
from .recording import STREAMS, file_mentions
from .scratch import Scratch


def run(cell: CellSettings, program: str, words: list[str], env: dict[str, str]) -> caching.Outcome:
    nvccs_folder = env["TMPDIR"] + "/"
    names: dict[str, str] = {}  # each of nvcc's temporary files, and its name for this step
    for word in words:
        if word.startswith(nvccs_folder):
            names.setdefault(word, f"{len(names)}{os.path.splitext(word)[1]}")
    inputs = {path: sha256_of(path) for path in words if path.endswith(".ii") or _is_filled(path, names)}
    command = [program, [names.get(word, word) for word in words]]
    identity = digest([*command, list(inputs.values())])
    name = os.path.basename(program)
    text = next((path for path in inputs if path.endswith(".ii")), "")

    with Scratch(f"step-{identity[:32]}") as folder:
        places = {path: f"{folder.path}/{name}" for path, name in names.items()}
        for path in inputs.keys() & places.keys():
            _copy(path, places[path])
        options = [Option("step", "", [places.get(word, word) for word in words])]
        call = Call(cell, program, options, env, is_step=True)
        call.wanted_slots = 0  # nvcc holds them
        call.covered = set(places.values())  # their folder is named for their content
        call.seed = _seed(inputs)
        call.label = _label(program, words)
        if name == "cicc" and text and not cell.verify:
            other_inputs = [sha256 for path, sha256 in inputs.items() if path != text]
            outcome = _device_pass(call, folder.path, [command, other_inputs], text)
        else:
            outcome = caching.replay_or_run(call)
        for path, place in places.items():
            if path not in inputs and os.path.exists(place):
                os.replace(place, path)
        ptx = value_of("-o", words)
        cost = step_costs.note(name, _sm(words), outcome.recording, replayed=outcome.replayed, read=text, made=ptx)
        _tell_nvccs_trace(call, outcome, folder.path, cost)
    if name == "cicc" and not outcome.recording.status:
        report("device_hits" if outcome.replayed else "device_compiles", call.label)
    return outcome


def _device_pass(call: Call, folder: str, kind: object, text: str) -> caching.Outcome:
    """Another Python's result may serve, if the source reads Python's headers."""
    if not file_mentions(text, {f'"{PYTHONS}/'}):
        return caching.replay_or_run(call)

    from . import preprocessed, twins

    with open(text, "rb") as file:
        halves = preprocessed.halves(file.read())
    if not halves:
        return caching.replay_or_run(call)
    return twins.Step(call, folder, kind, halves, proofs=call.env["TMPDIR"]).run()


def _is_filled(path: str, names: dict[str, str]) -> bool:
    return path in names and os.path.isfile(path) and os.path.getsize(path) > 0


def _copy(source: str, target: str) -> None:
    with open(source, "rb") as original, open(target, "wb") as copy:
        while os.sendfile(copy.fileno(), original.fileno(), None, 1 << 30):
            pass


def _seed(inputs: dict[str, str]) -> int:
    """A source with no external symbol is told from others by a process id. This one depends on the source alone."""
    sources = [sha256 for path, sha256 in inputs.items() if path.endswith(".ii")]
    return seed_of(sources)


def _label(program: str, words: list[str]) -> str:
    """Such as "cicc for compute_90 of k.cu"."""
    label = os.path.basename(program)
    if architecture := value_of("-arch", words):
        label += f" for {architecture}"
    if source := value_of("--orig_src_file_name", words):
        label += f" of {source}"
    return label


def _sm(words: list[str]) -> str:
    return value_of("-arch", words).partition("_")[2]


def _tell_nvccs_trace(call: Call, outcome: caching.Outcome, folder: str, cost: str) -> None:
    """nvcc's own recording depends on whatever this step does."""
    recording = outcome.recording
    notes = [trace.VARIABLE + name for name in recording.variables]
    notes += [kind + call.actual(path) for path, (kind, _) in recording.lookups.items()]
    notes += [trace.WRITTEN + call.actual(path) for path, _, _, _ in recording.results if path not in STREAMS]
    notes = [note for note in notes if not note[1:].startswith(folder)]
    notes.append(cost)
    if outcome.doubt:
        notes.append(f"{trace.UNSUPPORTED}{call.label}: {outcome.doubt}")
    if os.path.exists(call.env["GPUKILN_TRACE"]):
        with open(call.env["GPUKILN_TRACE"], "ab", buffering=0) as file:
            file.write(os.fsencode("".join(f"{note}\0" for note in notes)))
