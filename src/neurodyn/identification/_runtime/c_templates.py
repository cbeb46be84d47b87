"""The fixed parts of a fitted model's C file. The filter follows `kalman`, step for step."""

STATE = """\
/* One running copy of the model. To save memory where ${name}_measure is not needed, define
 * ${NAME}_WITHOUT_MEASURE in every file that sees this one. */
typedef struct {
    $real states[$members][$size]; /* z, then a load on each input, then disturbances */
    $real past[$n_past][$m], drive[$m];
    long oldest;
#ifndef ${NAME}_WITHOUT_MEASURE
    $real estimate[$p], plant[$n]; /* after ${name}_measure: the outputs, and the plant's state */
    $real before[$members][$size];
    double covariances[$members][$size][$size], levels[$p], biases[$p];
    long count, deadline, unsettled;
    int is_open, surprised, was_reset;
#endif
} ${name}_state;"""

MEASURE_DECLARATION = """
/* After a step, correct the state with the outputs that were measured for that sample; NaN is a
 * missing one. The next step then predicts. Returns 0, or 1 if nothing could be corrected: no step
 * came before, a measurement is infinite, or the model has blown up and all are missing. */
int ${name}_measure(${name}_state *state, const $real *measured);
"""

PRODUCT = """
static inline void ${name}_product(const $real *w, long rows, long columns, const $real *x,
                                   $real *out)
{
    for (long i = 0; i < rows; ++i, w += columns) {
        $real sum = 0;
        for (long j = 0; j < columns; ++j) sum += w[j] * x[j];
        out[i] = sum;
    }
}
"""

SUBSTEP = """\
static inline void $function(const $real *w, const $real *x, $real *out)
{
    (void)w;
    (void)x;
$body
}
"""

MEMBERS = """\
/* A substep takes [z; u] to [z; y]. Its twin also takes a direction, and gives the derivative. */
static const struct {
    void (*plain)(const $real *, const $real *, $real *);
    void (*twin)(const $real *, const $real *, $real *);
    const $real *weights;
} ${name}_members[] = {
$rows
};
"""

DEFINITIONS = """\
$tables
/* Write [z; y] after some substeps from the state x, and then its derivative by one entry of
 * [z; u], if `column` is not negative. */
static inline void ${name}_pass(const ${name}_state *s, int k, const $real *x, long substeps,
                                long column, $real *out)
{
    $real point[2 * $given], result[2 * $found];
    for (long j = 0; j < $given; ++j) {
        point[j] = j < $n ? x[j] : x[j] + s->drive[j - $n];
        point[$given + j] = ($real)(j == column);
    }
    for (long count = 0; count < substeps; ++count) {
        if (column < 0) ${name}_members[k].plain(${name}_members[k].weights, point, result);
        else ${name}_members[k].twin(${name}_members[k].weights, point, result);
        for (long i = 0; i < (count ? $n : $found); ++i) {
            out[i] = result[column < 0 ? i : $found + i];
            if (i < $n) point[i] = result[i];
            if (i < $n && column >= 0) point[$given + i] = out[i];
        }
    }
}

/* Write a member's outputs, with their disturbances, and its next state without correction. */
static void ${name}_advance(const ${name}_state *s, int k, const $real *x, long substeps,
                            $real *outputs, $real *next)
{
    $real out[$found] = {0};
    ${name}_pass(s, k, x, substeps, -1, out);
    for (long j = $given; j < $size; ++j) out[$n + (j - $given) % $p] += x[j];
    for (long i = 0; i < $p; ++i) outputs[i] = out[$n + i];
    for (long j = 0; j < $size; ++j)
        next[j] = j < $n ? out[j] : ${name}_poles[k * $size + j] * x[j];
}

/* Write the members' means, and return whether none has blown up. */
static int ${name}_combine(const $real *outputs, $real *means)
{
    int is_sound = 1;
    for (long i = 0; i < $p; ++i) {
        means[i] = ${name}_robust_mean(outputs + i);
        is_sound &= fabs((double)means[i]) < $BLOWN_UP;
    }
    return is_sound;
}

void ${name}_init(${name}_state *s)
{
    static const ${name}_state zero = {.oldest = 0};
    *s = zero;
    for (int k = 0; k < $members; ++k)
        for (long j = 0; j < $size; ++j) s->states[k][j] = ${name}_starts[k * $size + j];
    for (long age = 0; age < $n_past; ++age)
        for (long j = 0; j < $m; ++j) s->past[age][j] = ${name}_rest[j];
#ifndef ${NAME}_WITHOUT_MEASURE
    s->count = s->deadline = -1;
    for (long i = 0; i < $p; ++i) s->levels[i] = 1;
#endif
}

int ${name}_step(${name}_state *s, const $real *u, $real *y)
{
    $real outputs[$members * $p];
    int status = 0;
#ifndef ${NAME}_WITHOUT_MEASURE
    if ($tracks && s->is_open && s->deadline >= 0) {
        for (long i = 0; i < $p; ++i) outputs[i] = ($real)NAN;
        ${name}_measure(s, outputs);
    }
    s->is_open = 1;
    s->count += s->count < 2000000000;
    for (int k = 0; k < $members; ++k)
        for (long j = 0; j < $size; ++j) s->before[k][j] = s->states[k][j];
#endif
    for (long j = 0; j < $m; ++j) {
        const $real now = (u[${name}_channels[j]] - ${name}_u_offset[j]) / ${name}_u_scale[j];
        const long delay = ${name}_delays[j];
        s->drive[j] = delay ? s->past[(s->oldest + $n_past - delay) % $n_past][j] : now;
        s->past[s->oldest][j] = now;
    }
    s->oldest = (s->oldest + 1) % $n_past;
    for (int k = 0; k < $members; ++k)
        ${name}_advance(s, k, s->states[k], ${name}_substeps[k], outputs + k * $p, s->states[k]);
    status = !${name}_combine(outputs, y);
    for (long i = 0; i < $p; ++i) y[i] = y[i] * ${name}_y_scale[i] + ${name}_y_offset[i];
    return status;
}

#ifndef ${NAME}_WITHOUT_MEASURE

/* The extended Kalman filter of x+ = F(x, u) + K e + w and y = G(x, u) + e. While the covariance
 * is zero, K is its gain. */
typedef struct {
    $real outputs[$members * $p], means[$p];
    double rows[$members][$p][$wide]; /* the outputs' slopes by x and e */
} ${name}_expected;

static int ${name}_expect(const ${name}_state *s, ${name}_expected *expected)
{
    $real out[$size + $p];
    for (int k = 0; k < $members; ++k) {
        ${name}_advance(s, k, s->before[k], 1, expected->outputs + k * $p, out);
        for (long j = 0; j < $wide; ++j) {
            const int has_slope = j < $given && s->unsettled;
            if (has_slope) ${name}_pass(s, k, s->before[k], 1, j, out);
            for (long i = 0; i < $p; ++i)
                expected->rows[k][i][j] =
                    has_slope ? (double)out[$n + i] : j >= $given && (j - $given) % $p == i;
        }
    }
    return ${name}_combine(expected->outputs, expected->means);
}

static void ${name}_widen(${name}_state *s, double share)
{
    s->unsettled = $size + 1;
    for (int k = 0; k < $members; ++k)
        for (long j = 0; j < $size; ++j)
            s->covariances[k][j][j] += share * ${name}_priors[k * $size + j];
}

/* Return the variance that the covariances give an output. */
static double ${name}_doubt(const ${name}_state *s, const ${name}_expected *expected, long i)
{
    double total = 0;
    for (int k = 0; k < $members && s->unsettled; ++k) {
        const double *row = expected->rows[k][i];
        double variance = 0;
        for (long a = 0; a < $size; ++a)
            for (long b = 0; b < $size; ++b) variance += row[a] * s->covariances[k][a][b] * row[b];
        if (fabs((double)expected->outputs[k * $p + i]) < $BLOWN_UP && variance > 0)
            total += variance;
    }
    return total / $members;
}

/* Take the joint covariance P of the corrected x and e to that of the next x. */
static void ${name}_propagate(${name}_state *s, int k, const $real *x, double P[$wide][$wide])
{
    double T[$size][$wide] = {{0}};
    $real out[$found] = {0};
    for (long j = 0; j < $wide; ++j) {
        if (j < $given) ${name}_pass(s, k, x, ${name}_substeps[k], j, out);
        for (long a = 0; a < $size; ++a) {
            if (j >= $size) T[a][j] = ${name}_gains[(k * $size + a) * $p + j - $size];
            else if (a < $n && j < $given) T[a][j] = (double)out[a];
            else if (a == j) T[a][j] = (double)${name}_poles[k * $size + a];
        }
    }
    for (long a = 0; a < $size; ++a) {
        double half[$wide] = {0};
        for (long i = 0; i < $wide; ++i)
            for (long j = 0; j < $wide && T[a][i] != 0; ++j) half[j] += T[a][i] * P[i][j];
        for (long b = 0; b <= a; ++b) {
            double sum = a == b ? ${name}_steps[k * $size + a] : 0;
            for (long j = 0; j < $wide; ++j) sum += half[j] * T[b][j];
            s->covariances[k][a][b] = s->covariances[k][b][a] = sum;
        }
    }
}

/* Condition one member on one measurement after another, and move it on. */
static void ${name}_update(${name}_state *s, int k, ${name}_expected *expected, const double *y)
{
    double P[$wide][$wide] = {{0}}, change[$wide] = {0}, column[$wide];
    $real x[$size], unused[$p];
    for (long a = 0; a < $size; ++a)
        for (long b = 0; b < $size; ++b) P[a][b] = s->covariances[k][a][b];
    for (long i = 0; i < $p; ++i) P[$size + i][$size + i] = ${name}_noise[k * $p + i];
    for (long i = 0; i < $p; ++i) {
        const double *row = expected->rows[k][i];
        double error = y[i] - (double)expected->outputs[k * $p + i], variance = 0;
        if (isnan(error)) continue;
        for (long a = 0; a < $wide; ++a) {
            column[a] = 0;
            for (long b = 0; b < $wide; ++b) column[a] += row[b] * P[b][a];
            variance += row[a] * column[a];
            error -= row[a] * change[a];
        }
        variance = fmax(variance, ${name}_noise[k * $p + i]);
        for (long a = 0; a < $wide; ++a) {
            change[a] += column[a] / variance * error;
            for (long b = 0; b < $wide; ++b) P[a][b] -= column[a] / variance * column[b];
        }
    }
    for (long i = 0; i < $p; ++i) {
        double moved = -${name}_sensor_shares[k * $p + i] * change[$size + i];
        for (long a = 0; a < $wide; ++a) moved += expected->rows[k][i][a] * change[a];
        expected->outputs[k * $p + i] += ($real)moved;
    }
    for (long j = 0; j < $size; ++j) x[j] = s->before[k][j] + ($real)change[j];
    for (long j = 0; j < $n && k == 0; ++j)
        s->plant[j] = x[j] * ${name}_z_scale[j] + ${name}_z_offset[j];
    ${name}_advance(s, k, x, ${name}_substeps[k], unused, s->states[k]);
    for (long j = 0; j < $size * $p; ++j)
        s->states[k][j / $p] += ($real)(${name}_gains[k * $size * $p + j] * change[$size + j % $p]);
    if (s->unsettled > 1) ${name}_propagate(s, k, x, P);
    for (long j = 0; j < $size * $size && s->unsettled == 1; ++j)
        s->covariances[k][j / $size][j % $size] = 0;
}

int ${name}_measure(${name}_state *s, const $real *measured)
{
    ${name}_expected expected;
    double y[$p], variances[$p], largest = 0, astray = 0;
    const int is_believed = s->surprised || s->deadline < 0;
    long n_seen = 0;
    for (long i = 0; i < $p; ++i) {
        if (isinf(measured[i]) || !s->is_open) return 1;
        y[i] = (double)((measured[i] - ${name}_y_offset[i]) / ${name}_y_scale[i]);
        n_seen += !isnan(y[i]);
    }
    s->is_open = 0;
    if ($tracks && (n_seen < $p || $has_steps) && (n_seen || s->deadline >= 0))
        s->unsettled = $size + 1;
    if (s->was_reset && s->count == $dead_time) ${name}_widen(s, 1);
    if ($has_steps && n_seen && s->deadline < 0)
        ${name}_widen(s, $SURPRISE * $SURPRISE * ${name}_noise[0]);
    if (!${name}_expect(s, &expected)) {
        if (!n_seen) return 1;
        for (long j = 0; j < $members * $size; ++j) {
            s->before[j / $size][j % $size] = ${name}_starts[j];
            for (long b = 0; b < $size; ++b) s->covariances[j / $size][j % $size][b] = 0;
        }
        ${name}_widen(s, 1);
        ${name}_expect(s, &expected);
    }

    /* One surprising error is a glitch, and is clipped. After a second, the state is in doubt. */
    for (long i = 0; i < $p; ++i) {
        const double doubt = ${name}_doubt(s, &expected, i);
        const double error = y[i] - (double)expected.means[i];
        const double square = error * error / fmax(s->levels[i], 1);
        const double bias = s->biases[i] * s->biases[i];
        double noise = 0;
        for (int k = 0; k < $members; ++k) noise += ${name}_noise[k * $p + i] / $members;
        if (doubt > $NEGLIGIBLE * noise) s->unsettled = $size + 1;
        variances[i] = noise + doubt;
        if ($tracks && square > $SURPRISE * $SURPRISE * variances[i])
            largest = fmax(largest, square);
        if (bias > $ASTRAY * fmax(s->levels[i], 1) && !isnan(error))
            astray = fmax(astray, $BIAS_RATE * bias * noise);
    }
    if (n_seen) s->surprised = largest > 0;
    if (n_seen && s->deadline < 0) s->deadline = s->count + $EARLY;
    if (largest > 0 && is_believed) {
        const int is_start = !s->was_reset && s->count < s->deadline;
        s->was_reset |= is_start;
        ${name}_widen(s, is_start ? 1 : fmin(largest, 1));
        if (is_start && $has_steps) { /* the state leaves rest as far as the outputs have */
            double along = 0, length = 1e-300;
            for (long i = 0; i < $p; ++i) {
                const double mean = isnan(y[i]) ? 0 : (double)expected.means[i];
                along -= isnan(y[i]) ? 0 : (y[i] - mean) * mean;
                length += mean * mean;
            }
            along = fmin(fmax(along / length, 0), 1);
            for (int k = 0; k < $members; ++k)
                for (long j = 0; j < $n; ++j)
                    s->before[k][j] *= ($real)(1 - along * ${name}_priors[k * $size + j]);
        }
        ${name}_expect(s, &expected);
    } else if (astray > 0) { /* errors that keep to one side are no noise */
        ${name}_widen(s, fmin(astray, 1));
        ${name}_expect(s, &expected);
    }
    for (long i = 0; i < $p; ++i) {
        const double error = y[i] - (double)expected.means[i];
        const double most = $GLITCH * $GLITCH * fmax(s->levels[i], 1);
        const double size = sqrt(fmin(error * error / variances[i], most));
        const double news = copysign(size, error) - s->biases[i];
        if (isnan(error)) continue;
        s->levels[i] += $LEVEL_RATE * (news * news - s->levels[i]);
        if (largest == 0) s->biases[i] += $BIAS_RATE * news;
        if (largest > 0 && !is_believed && error * error > most * variances[i])
            y[i] = (double)expected.means[i] + copysign(sqrt(most * variances[i]), error);
    }

    for (int k = 0; k < $members; ++k) ${name}_update(s, k, &expected, y);
    s->unsettled -= s->unsettled > 0;
    ${name}_combine(expected.outputs, s->estimate);
    for (long i = 0; i < $p; ++i)
        s->estimate[i] = s->estimate[i] * ${name}_y_scale[i] + ${name}_y_offset[i];
    return 0;
}

#endif
"""
