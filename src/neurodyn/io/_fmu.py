"""Export as a functional mock-up unit (FMI 2.0, co-simulation), which wraps the exported C."""

import re
import shutil
import subprocess
import sys
import tempfile
import uuid
import zipfile
from pathlib import Path
from xml.etree import ElementTree

from neurodyn import __version__
from neurodyn._checks import as_flag, as_real
from neurodyn.errors import warn_caller
from neurodyn.io._export import c_file_of, default_name
from neurodyn.io._paths import FilePath, check_suffix, check_writable, replacing
from neurodyn.io._tables.names import distinct
from neurodyn.networks import Signals

_PLATFORMS = {"linux": ("linux", ".so"), "darwin": ("darwin", ".dylib"), "win32": ("win", ".dll")}
_NOT_IN_XML = re.compile("[^\x20-\x7e\xa0-\ud7ff\ue000-\ufffd]")


def export_fmu(
    model: object,
    path: FilePath,
    *,
    name: str | None = None,
    sample_time: float | None = None,
    binary: bool = True,
) -> None:
    """Write `model` as an FMU for co-simulation, which Simulink, Modelica tools and FMPy import.

    It runs the code of `export_c` once a sample, whatever steps the importer takes, and holds its
    inputs in between.

    Parameters
    ----------
    model : FittedModel, Learner or tuple
        As for `export_c`.
    path : path
        Ends in .fmu.
    name : str, optional
        The model's identifier. By default it is made from the file's name.
    sample_time : float, optional
        In seconds. By default the model's own, or else 1.
    binary : bool
        Beside the C source, include a library for this platform, built by cc, gcc, clang or cl.

    Warns
    -----
    AccuracyWarning
        If there is no compiler. The FMU then holds only the source, for the importer to compile.
    """
    check_suffix(path, [".fmu"], "an FMU")
    check_writable(path)
    name = default_name(path) if name is None else name
    file = c_file_of(model, name, "double")
    step = file.signals.sample_time or 1.0
    step = step if sample_time is None else as_real(sample_time, "sample_time", above=0)
    code = file.text()
    guid = f"{{{uuid.uuid5(uuid.NAMESPACE_OID, f'{step!r}{code}')}}}"
    rest = ", ".join(map(repr, [*file.signals.rest_input, 0.0]))
    wrapper = file.fill(_WRAPPER, guid=guid, step=repr(step), rest=rest)
    source = f"#define {name.upper()}_WITHOUT_MEASURE\n{code}{wrapper}"
    parts = {
        "modelDescription.xml": _description(name, guid, step, file.signals),
        f"sources/{name}.c": source.encode("ascii"),
    }
    if as_flag(binary, "binary"):
        parts |= _library(name, source)
    with replacing(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        for part, content in parts.items():
            archive.writestr(part, content)


def _description(name: str, guid: str, step: float, signals: Signals) -> bytes:
    add, tool = ElementTree.SubElement, f"neurodyn {__version__}"
    root = ElementTree.Element(
        "fmiModelDescription", fmiVersion="2.0", modelName=name, guid=guid, generationTool=tool
    )
    abilities = "canHandleVariableCommunicationStepSize", "canGetAndSetFMUstate"
    kind = add(root, "CoSimulation", dict.fromkeys(abilities, "true"), modelIdentifier=name)
    add(add(kind, "SourceFiles"), "File", name=f"{name}.c")
    add(root, "DefaultExperiment", startTime="0", stopTime=repr(100 * step), stepSize=repr(step))
    variables, structure = add(root, "ModelVariables"), add(root, "ModelStructure")
    unknowns = add(structure, "Outputs"), add(structure, "InitialUnknowns")
    names = [_NOT_IN_XML.sub("_", e) or "_" for e in (*signals.input_names, *signals.output_names)]
    n_inputs = len(signals.input_names)
    direct = " ".join(str(k + 1) for k in signals.direct_inputs)
    for k, each in enumerate(distinct(names)):
        causality = "input" if k < n_inputs else "output"
        entry = add(variables, "ScalarVariable", name=each, valueReference=str(k))
        entry.set("causality", causality)
        add(entry, "Real", {"start": repr(signals.rest_input[k])} if k < n_inputs else {})
        for parent in unknowns if k >= n_inputs else ():
            add(parent, "Unknown", index=str(k + 1), dependencies=direct)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "UTF-8", xml_declaration=True))


def _library(name: str, source: str) -> dict[str, bytes]:
    """Return the compiled library under its place in the archive, if one can be built here."""
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang", "cl"))), None)
    if compiler is None or sys.platform not in _PLATFORMS:
        warn_caller("No C compiler was found, so the FMU holds only source code.")
        return {}
    system, suffix = _PLATFORMS[sys.platform]
    options = ["-std=c99", "-O2", "-shared", "-fPIC", "-o", f"model{suffix}", "model.c", "-lm"]
    if Path(compiler).stem.lower() == "cl":
        options = ["/nologo", "/O2", "/LD", "model.c"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.c").write_text(source, encoding="ascii")
        built = subprocess.run(
            [compiler, *options], cwd=folder, capture_output=True, text=True, errors="replace"
        )
        if built.returncode:
            reason = (built.stderr or built.stdout).strip().partition("\n")[0]
            raise OSError(f"{compiler} failed: {reason}. For the source alone, set binary=False.")
        bits = 64 if sys.maxsize > 2**32 else 32
        return {
            f"binaries/{system}{bits}/{name}{suffix}": Path(folder, f"model{suffix}").read_bytes()
        }


_WRAPPER = """
/* The interface of FMI 2.0 for co-simulation, with plain C types in place of its headers' names. */

#include <stdlib.h>
#include <string.h>

#if defined FMI2_FUNCTION_PREFIX
#define FMI_JOIN(a, b) a##b
#define FMI_PREFIXED(a, b) FMI_JOIN(a, b)
#define FMI(type, function) type FMI_PREFIXED(FMI2_FUNCTION_PREFIX, fmi2##function)
#elif defined _WIN32 || defined __CYGWIN__
#define FMI(type, function) __declspec(dllexport) type fmi2##function
#else
#define FMI(type, function) type fmi2##function
#endif

enum { FMI_OK = 0, FMI_DISCARD = 2, FMI_ERROR = 3 };

typedef struct {
    void (*logger)(void *, const char *, int, const char *, const char *, ...);
    void *(*allocate)(size_t, size_t);
    void (*release)(void *);
    void (*step_finished)(void *, int);
    void *environment;
} FmiCallbacks;

typedef struct {
    ${name}_state now, trial;
    double values[${NAME}_N_INPUTS + ${NAME}_N_OUTPUTS], start, samples;
    int has_outputs, is_between;
    FmiCallbacks callbacks;
} FmiUnit;

static int fmi_fail(FmiUnit *unit, const char *message)
{
    if (unit->callbacks.logger)
        unit->callbacks.logger(unit->callbacks.environment, "$name", FMI_ERROR, "error", message);
    return FMI_ERROR;
}

/* At a sample's instant, the outputs and the next state follow from the inputs as they stand.
 * Between two samples, both hold. */
static int fmi_evaluate(FmiUnit *unit)
{
    if (unit->has_outputs) return FMI_OK;
    unit->trial = unit->now;
    if (${name}_step(&unit->trial, unit->values, unit->values + ${NAME}_N_INPUTS))
        return fmi_fail(unit, "The model has blown up, or an input is not finite.");
    unit->has_outputs = 1;
    return FMI_OK;
}

static int fmi_reset(FmiUnit *unit)
{
    static const double rest[] = {$rest};
    ${name}_init(&unit->now);
    memcpy(unit->values, rest, ${NAME}_N_INPUTS * sizeof(double));
    unit->start = unit->samples = 0;
    unit->has_outputs = unit->is_between = 0;
    return FMI_OK;
}

FMI(void *, Instantiate)(const char *instance, int kind, const char *guid, const char *resources,
                         const FmiCallbacks *callbacks, int is_visible, int is_logging)
{
    FmiUnit *unit = kind == 1 && guid && !strcmp(guid, "$guid") ? calloc(1, sizeof *unit) : NULL;
    if (unit && callbacks) unit->callbacks = *callbacks;
    if (unit) fmi_reset(unit);
    return unit;
}

FMI(int, SetupExperiment)(FmiUnit *unit, int has_tolerance, double tolerance, double start,
                          int has_stop, double stop)
{
    unit->start = start;
    return FMI_OK;
}

FMI(int, GetReal)(FmiUnit *unit, const unsigned *references, size_t count, double *values)
{
    for (size_t i = 0; i < count; ++i) {
        if (references[i] >= ${NAME}_N_INPUTS + ${NAME}_N_OUTPUTS)
            return fmi_fail(unit, "There is no such variable.");
        if (references[i] >= ${NAME}_N_INPUTS && fmi_evaluate(unit)) return FMI_ERROR;
        values[i] = unit->values[references[i]];
    }
    return FMI_OK;
}

FMI(int, SetReal)(FmiUnit *unit, const unsigned *references, size_t count, const double *values)
{
    for (size_t i = 0; i < count; ++i) {
        if (references[i] >= ${NAME}_N_INPUTS) return fmi_fail(unit, "Only inputs can be set.");
        unit->values[references[i]] = values[i];
    }
    unit->has_outputs &= unit->is_between;
    return FMI_OK;
}

FMI(int, DoStep)(FmiUnit *unit, double time, double step, int keeps_no_past)
{
    const double end = (time + step - unit->start) / $step, rounding = 1e-6;
    if (!(step >= 0 && isfinite(end))) return fmi_fail(unit, "A step must be finite and forward.");
    while (unit->samples + 1 < end + rounding) {
        if (fmi_evaluate(unit)) return FMI_ERROR;
        unit->now = unit->trial;
        unit->samples += 1;
        unit->has_outputs = 0;
    }
    unit->is_between = end > unit->samples + rounding;
    return unit->is_between ? fmi_evaluate(unit) : FMI_OK;
}

FMI(int, GetFMUstate)(FmiUnit *unit, FmiUnit **saved)
{
    if (!*saved && !(*saved = malloc(sizeof *unit))) return fmi_fail(unit, "Out of memory.");
    **saved = *unit;
    return FMI_OK;
}

FMI(int, Reset)(FmiUnit *unit) { return fmi_reset(unit); }
FMI(int, SetFMUstate)(FmiUnit *unit, FmiUnit *saved) { *unit = *saved; return FMI_OK; }
FMI(int, FreeFMUstate)(void *unit, void **saved) { free(*saved); *saved = NULL; return FMI_OK; }
FMI(void, FreeInstance)(void *unit) { free(unit); }
FMI(const char *, GetTypesPlatform)(void) { return "default"; }
FMI(const char *, GetVersion)(void) { return "2.0"; }
FMI(int, SetDebugLogging)(void *unit, int is_on, size_t n, const void *kinds) { return FMI_OK; }

#define FMI_IDLE(function, status) FMI(int, function)(void *unit) { return status; }
FMI_IDLE(EnterInitializationMode, FMI_OK)
FMI_IDLE(ExitInitializationMode, FMI_OK)
FMI_IDLE(Terminate, FMI_OK)
FMI_IDLE(CancelStep, FMI_ERROR)

#define FMI_NONE(function) FMI(int, function)(void *unit, const void *references, size_t count, \\
    void *values) { return count ? FMI_ERROR : FMI_OK; }
FMI_NONE(GetInteger) FMI_NONE(GetBoolean) FMI_NONE(GetString)
FMI_NONE(SetInteger) FMI_NONE(SetBoolean) FMI_NONE(SetString)

#define FMI_UNKNOWN(function) \\
    FMI(int, function)(void *unit, int kind, void *value) { return FMI_DISCARD; }
FMI_UNKNOWN(GetStatus) FMI_UNKNOWN(GetRealStatus) FMI_UNKNOWN(GetIntegerStatus)
FMI_UNKNOWN(GetBooleanStatus) FMI_UNKNOWN(GetStringStatus)

#define FMI_UNABLE(function, ...) FMI(int, function)(void *unit, __VA_ARGS__) { return FMI_ERROR; }
FMI_UNABLE(SerializedFMUstateSize, void *a, void *b)
FMI_UNABLE(SerializeFMUstate, void *a, void *b, size_t c)
FMI_UNABLE(DeSerializeFMUstate, void *a, size_t b, void *c)
FMI_UNABLE(GetDirectionalDerivative, void *a, size_t b, void *c, size_t d, void *e, void *f)
FMI_UNABLE(SetRealInputDerivatives, void *a, size_t b, void *c, void *d)
FMI_UNABLE(GetRealOutputDerivatives, void *a, size_t b, void *c, void *d)
"""
