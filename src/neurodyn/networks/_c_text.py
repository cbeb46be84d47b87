"""The fixed parts of an exported C file, as templates that `c_source` fills."""

FORMULAS = {
    "tanh": "${name}_tanh(v[i])",
    "logistic": "1 / (1 + exp$f(-v[i]))",
    "relu": "v[i] < 0 ? 0 : v[i]",
    "square": "v[i] * v[i]",
}

DECLARATIONS = """\
/* $name: a network exported by neurodyn $version. C99, with no allocation; link with -lm.
 *
$about
 *
 * Compile this file, or include it in one of yours. For the declarations alone, define
 * ${NAME}_DECLARATIONS_ONLY before including it.
 */
#ifndef ${NAME}_DECLARED
#define ${NAME}_DECLARED

#ifdef __cplusplus
extern "C" {
#endif

#define ${NAME}_N_INPUTS $n_inputs
#define ${NAME}_N_OUTPUTS $n_outputs

/* One running copy of the network. The first $n_states values are its state. */
typedef struct {
    $real values[$n_values];
} ${name}_state;

/* Put the network in its start state. Call this first. */
void ${name}_init(${name}_state *state);

/* Take one sample of the inputs u and write the outputs y. Returns 0, or 1 if an output is not
 * finite. */
int ${name}_step(${name}_state *state, const $real *u, $real *y);
$measure_declaration
#ifdef __cplusplus
}
#endif

#endif
"""

MEASURE_DECLARATION = """
/* After a step, feed back the outputs that were measured for that sample. Without this call, or
 * where a measurement is NaN, the network runs on its own outputs. */
void ${name}_measure(${name}_state *state, const $real *measured);
"""

DEFINITIONS = """
#ifndef ${NAME}_DECLARATIONS_ONLY

#include <math.h>

$tables$scale$tanh$vote
static inline $real ${name}_dot(const $real *a, const $real *b, long n)
{
    $real sum = a[0] * b[0];
    for (long j = 1; j < n; ++j) sum += a[j] * b[j];
    return sum;
}

void ${name}_init(${name}_state *state)
{
    $real *const v = state->values;
    for (long i = 0; i < $n_values; ++i) v[i] = 0;
$init
}

int ${name}_step(${name}_state *state, const $real *u, $real *y)
{
    $real *const v = state->values;
    int status = 0;

$step
    return status;
}
$measure
#endif
"""

SCALE = """
/* Bring a signal to the network's own units. A scale of zero marks a constant channel. */
static $real ${name}_scale($real value, $real offset, $real scale)
{
    const $real scaled = scale > 0 ? (value - offset) / scale : 0;
    return $limited;
}
"""

TANH = """
/* One exponential is several times quicker than the library's tanh, but loses digits near zero. */
static inline $real ${name}_tanh($real x)
{
    $real decay;
    if (32 * fabs$f(x) < 1) return tanh$f(x);
    decay = exp$f(-2 * fabs$f(x));
    return copysign$f((1 - decay) / (1 + decay), x);
}
"""

VOTE = """
/* The mean of the members' values of one output, unspoilt by a minority that runs away. A value
 * that has blown up is left out, and one that is astray gives way to the median of the rest. */
static $real ${name}_vote(const $real *values)
{
    $real sound[$n_members], median, sum = 0;
    int count = 0;
    for (int member = 0; member < $n_members; ++member) {
        const $real value = values[member * $n_outputs];
        int place = count;
        if (!(fabs$f(value) < $blown_up)) continue;
        for (++count; place > 0 && sound[place - 1] > value; --place)
            sound[place] = sound[place - 1];
        sound[place] = value;
    }
    if (2 * count <= $n_members) return ($real)NAN;
    median = (sound[(count - 1) / 2] + sound[count / 2]) / 2;
    for (int i = 0; i < count; ++i) sum += fabs$f(sound[i] - median) > $astray ? median : sound[i];
    return sum / ($real)count;
}
"""

MEASURE = """
void ${name}_measure(${name}_state *state, const $real *measured)
{
    $real *const v = state->values;
$body
}
"""
