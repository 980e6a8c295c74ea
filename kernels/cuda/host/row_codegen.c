#include "kernels/cuda/host/row_codegen.h"

#include <stddef.h>
#include <string.h>

#define FOR_EACH(node, program)                                                                              \
    for (const struct ir_node *(node) = (program)->nodes; (node) < (program)->nodes + (program)->node_count; \
         (node)++)

static const char *const fold_names[] = {
    [REDUCE_SUM] = "SumOf", [REDUCE_LOGSUMEXP] = "LogSumExpOf", [REDUCE_MAX] = "MaxOf",
    [REDUCE_MIN] = "MinOf", [REDUCE_ARGMAX] = "ArgMaxOf",       [REDUCE_ARGMIN] = "ArgMinOf"};

static bool reads_operand(const struct ir_node *node) {
    return node->op == IR_LOAD || node->op == IR_TAKE;
}

static bool is_fold(const struct ir_node *node) {
    return node->op == IR_REDUCE && !ir_is_top(node);
}

static void find_stages(const struct problem *problem, struct row_analysis *analysis) {
    for (uint32_t i = 0; i < problem->program->node_count; i++) {
        const struct ir_node *node = &problem->program->nodes[i];
        int stage = 0;
        bool varies = node->op == IR_COL || node->op == IR_ACC ||
                      (reads_operand(node) && problem->operands[node->index].col_stride);
        for (int j = 0; j < node->argument_count; j++) {
            stage = MAX(stage, analysis->nodes[node->arguments[j]].stage);
            varies |= analysis->nodes[node->arguments[j]].varies;
        }
        analysis->nodes[i].stage = (uint16_t)(stage + is_fold(node));
        analysis->nodes[i].varies = varies && node->op != IR_REDUCE;
        int size = node_cycles(node) * (type_size(node->type) < 8 ? 1 : node->type == JM_F64 ? 4 : 2);
        analysis->element_size += varies ? size : 0;
        analysis->whole_size += size;
        analysis->stages = MAX(analysis->stages, analysis->nodes[i].stage);
    }
}

static void find_early_nodes(const struct ir_program *program, struct row_analysis *analysis) {
    for (uint32_t i = program->node_count; i-- > 0;) {
        const struct ir_node *node = &program->nodes[i];
        bool needs_index = analysis->nodes[i].is_index || node->op == IR_TAKE;
        bool is_early = analysis->nodes[i].is_early || node->op == IR_TAKE || node->op == IR_REDUCE;
        /* An arg form reads its second argument only at the winning position. */
        int count = node->op == IR_REDUCE ? 1 : node->argument_count;
        for (int j = 0; j < count; j++) {
            analysis->nodes[node->arguments[j]].is_early |= is_early;
            analysis->nodes[node->arguments[j]].is_index |= needs_index;
        }
        if (is_early && reads_operand(node))
            analysis->early_views |= 1u << node->index;
        if (node->op == IR_TAKE && analysis->nodes[node->arguments[0]].varies)
            analysis->gathered_views |= 1u << node->index;
        analysis->has_late_take |= needs_index && (node->op == IR_REDUCE || node->op == IR_ACC);
    }
}

void analyse_rows(const struct problem *problem, struct row_analysis *analysis) {
    memset(analysis, 0,
           offsetof(struct row_analysis, nodes) + problem->program->node_count * sizeof *analysis->nodes);
    find_stages(problem, analysis);
    find_early_nodes(problem->program, analysis);
}

const struct ir_node *find_top(const struct ir_program *program) {
    FOR_EACH (node, program)
        if (ir_is_top(node))
            return node;
    return NULL;
}

bool has_segments(const struct problem *problem) {
    if (!problem->in_graph || problem->is_product || problem->shortcut != SHORTCUT_NONE ||
        problem->batch_rank || problem->program->node_count > MOST_INLINED_NODES ||
        find_top(problem->program))
        return false;
    /* The apply kernel is the quicker across an operand's lines. */
    for (int i = 0; i < problem->operand_count && !problem->features; i++)
        if (problem->operands[i].col_stride & ~1)
            return false;
    return true;
}

static uint32_t loaded_views(const struct ir_program *program) {
    return program->read & ~program->tables;
}

/* Writes `pattern` for a take or a fold. # is its number, ^ its first argument's, and @ the type of the
 * table or the terms. $ is the name of its fold. */
static void write_for(const struct writer *writer, const struct ir_node *node, const char *pattern) {
    const struct ir_node *nodes = writer->problem->program->nodes;
    jm_type type =
        node->op == IR_TAKE ? writer->problem->operands[node->index].type : nodes[node->arguments[0]].type;
    for (const char *c = pattern; *c; c++) {
        if (*c == '#' || *c == '^')
            fprintf(writer->out, "%td", *c == '#' ? node - nodes : node->arguments[0]);
        else if (*c == '@' || *c == '$')
            fputs(*c == '@' ? type_name(type) : fold_names[node->reduction], writer->out);
        else
            putc_unlocked(*c, writer->out);
    }
}

static void write_takes(const struct writer *writer, const char *pattern) {
    FOR_EACH (node, writer->problem->program)
        if (node->op == IR_TAKE)
            write_for(writer, node, pattern);
}

static void write_inputs(const struct writer *writer) {
    const struct problem *problem = writer->problem;
    uint32_t loaded = loaded_views(problem->program);
    fputs("    struct Element {\n", writer->out);
    write_each(writer, loaded, "        @ in#;\n");
    write_takes(writer, "        @ taken#;\n");
    if (problem->is_product)
        fprintf(writer->out, "        %s acc;\n", type_name(problem->sum_type));
    fputs("    };\n    template <int W> struct Inputs {\n", writer->out);
    write_each(writer, loaded, "        Run<@, W> in#;\n");
    write_takes(writer, "        Run<@, W> taken#;\n");
    fputs("        INLINE Element operator[](int i) const {\n            return {", writer->out);
    write_each(writer, loaded, "in#.at[i], ");
    write_takes(writer, "taken#.at[i], ");
    fputs("};\n        }\n    };\n", writer->out);
}

/* Where an index is the same all along the row, its take moves a whole run at once. */
static void write_take(const struct writer *writer, const struct row_analysis *analysis,
                       const struct ir_node *node) {
    bool gathers = analysis->nodes[node->arguments[0]].varies;
    write_for(writer, node,
              gathers ? "        in.taken#.at[i] = at.moved_to(col).template take<@, 1, "
                      : "        if (i == 0) in.taken# = at.template take<@, W, ");
    fprintf(writer->out, "%d>(v%d)%s;\n", node->index, node->arguments[0], gathers ? ".at[0]" : "");
}

static void write_taking(const struct writer *writer, const struct row_analysis *analysis) {
    const struct ir_program *program = writer->problem->program;
    fputs("#pragma unroll\n"
          "        for (int i = 0; i < (VIEWS & EARLY_VIEWS ? W : 0); i++) {\n"
          "        const device_job &job = at.job;\n"
          "        const s64 batch = at.unit.batch, row = at.row, col = at.col + i;\n",
          writer->out);
    write_each(writer, loaded_views(program), "        const @ &in# = in.in#.at[i];\n");
    write_takes(writer, "        const @ &taken# = in.taken#.at[i];\n");
    FOR_EACH (node, program) {
        if (node->op == IR_TAKE)
            write_take(writer, analysis, node);
        if (analysis->nodes[node - program->nodes].is_index)
            write_node(writer, node);
    }
    fputs("        }\n", writer->out);
}

static void write_load(const struct writer *writer, const struct row_analysis *analysis) {
    const struct ir_program *program = writer->problem->program;
    fputs(
        "    template <u32 VIEWS, class At, int W> static INLINE void load(const At &at, Inputs<W> &in) {\n",
        writer->out);
    write_each(writer, loaded_views(program),
               "        if constexpr (VIEWS >> # & 1) in.in# = at.template load<@, W, #>();\n");
    if (program->tables)
        write_taking(writer, analysis);
    fputs("    }\n", writer->out);
}

static void write_results(const struct writer *writer) {
    const struct ir_program *program = writer->problem->program;
    fputs("    struct Totals {\n", writer->out);
    FOR_EACH (node, program)
        if (is_fold(node))
            write_for(writer, node, ir_gives_index(node) ? "        s64 v#;\n" : "        @ v#;\n");
    fputs("    };\n    struct Values {\n", writer->out);
    FOR_EACH (node, program)
        if (is_fold(node))
            write_for(writer, node, "        @ term#;\n");
    if (find_top(program))
        write_for(writer, find_top(program), "        @ ranked;\n");
    write_each(writer, program->written, "        @ out#;\n");
    fputs("    };\n", writer->out);
}

static void write_reduction(const struct writer *writer, const struct ir_node *node) {
    if (is_fold(node))
        write_for(writer, node, "        result.term# = v^;\n        const auto v# = totals.v#;\n");
    else if (node->reduction == REDUCE_TOP)
        write_for(writer, node, "        const @ v# = result.ranked = v^;\n");
    else
        write_for(writer, node, "        result.ranked = v^;\n        const s64 v# = ");
    if (node->reduction == REDUCE_ARGTOP)
        fprintf(writer->out, node->argument_count > 1 ? "v%d;\n" : "job.first_col + col;\n",
                node->arguments[1]);
}

bool shares_divisor(const struct ir_node *node, const struct row_analysis *analysis) {
    return node->op == IR_DIVIDE && node->type == JM_F32 && analysis->nodes[node->arguments[0]].varies &&
           !analysis->nodes[node->arguments[1]].varies && analysis->nodes[node->arguments[1]].stage > 0;
}

static void write_evaluate(const struct writer *writer, const struct row_analysis *analysis) {
    const struct ir_program *program = writer->problem->program;
    fprintf(
        writer->out,
        "    static %s Values evaluate(const device_job &job, s64 batch, s64 row, s64 col, Element element,\n"
        "                              Totals totals) {\n"
        "        Values result = {};\n",
        inlining(program));
    write_each(writer, loaded_views(program), "        const @ in# = element.in#;\n");
    write_takes(writer, "        const @ taken# = element.taken#;\n");
    if (writer->problem->is_product)
        fputs("        const auto acc = element.acc;\n", writer->out);
    FOR_EACH (node, program) {
        if (node->op == IR_REDUCE)
            write_reduction(writer, node);
        else if (shares_divisor(node, analysis))
            fprintf(writer->out, "        const f32 v%td = divide_by_shared(v%d, v%d);\n",
                    node - program->nodes, node->arguments[0], node->arguments[1]);
        else
            write_node(writer, node);
    }
    fputs("        return result;\n    }\n", writer->out);
}

static void write_stores(const struct writer *writer) {
    uint32_t reduced = writer->problem->reduced, elementwise = writer->problem->program->written & ~reduced;
    fputs("    template <class At, int W> static INLINE void store(const At &at, const Values (&values)[W]) "
          "{\n",
          writer->out);
    write_each(writer, elementwise, "        at.template store<#>(run_of(values, &Values::out#));\n");
    fputs("    }\n"
          "    template <class At> static INLINE void store_reduced(const At &at, const Values &values) {\n",
          writer->out);
    write_each(writer, reduced, "        at.template store<#>(Run<@, 1>{values.out#});\n");
    fputs("    }\n", writer->out);
}

static void write_total(const struct writer *writer, const struct ir_node *node) {
    if (!ir_gives_index(node)) {
        write_for(writer, node, "        totals.v# = v#.result();\n");
    } else if (node->argument_count == 1) {
        write_for(writer, node, "        totals.v# = at.job.first_col + v#.result();\n");
    } else {
        write_for(writer, node, "        totals.v# = at.moved_to(v#.result()).template load<s64, 1, ");
        fprintf(writer->out, "%d>().at[0];\n", writer->problem->program->nodes[node->arguments[1]].index);
    }
}

static void write_folds(const struct writer *writer, const struct row_analysis *analysis, int stage) {
    static const struct {
        const char *opening, *for_each_fold;
    } sections[] = {
        {"", "    $<@> v#;\n"},
        {"    static INLINE Folds none() {\n        return {", "$<@>::none(), "},
        {"};\n    }\n"
         "    template <int W, class Position>\n"
         "    static INLINE Folds of(const RowProgram::Values (&values)[W], Position position) {\n"
         "        return {",
         "$<@>::of(run_of(values, &RowProgram::Values::term#), position), "},
        {"};\n    }\n    INLINE void merge(const Folds &other) {\n", "        v#.merge(other.v#);\n"},
        {"    }\n    template <class At> INLINE void settle(const At &at, RowProgram::Totals &totals) const "
         "{\n",
         NULL},
    };
    const struct ir_program *program = writer->problem->program;
    fprintf(writer->out, "template <> struct Folds<%d> {\n", stage);
    for (size_t i = 0; i < sizeof sections / sizeof *sections; i++) {
        fputs(sections[i].opening, writer->out);
        FOR_EACH (node, program) {
            if (!is_fold(node) || analysis->nodes[node - program->nodes].stage != stage + 1)
                continue;
            if (sections[i].for_each_fold)
                write_for(writer, node, sections[i].for_each_fold);
            else
                write_total(writer, node);
        }
    }
    fputs("    }\n};\n", writer->out);
}

void write_row_program(const struct writer *writer) {
    const struct ir_program *program = writer->problem->program;
    struct row_analysis analysis;
    analyse_rows(writer->problem, &analysis);
    fprintf(writer->out,
            "struct RowProgram {\n"
            "    static constexpr int STAGES = %d, OPERANDS = %d, SCALARS = %d;\n"
            "    static constexpr bool HAS_SEGMENTS = %d;\n"
            "    static constexpr u32 VIEWS_USED = 0x%x, EARLY_VIEWS = 0x%x;\n",
            analysis.stages, writer->problem->operand_count, writer->generated->scalar_count,
            has_segments(writer->problem), program->read | program->written, analysis.early_views);
    write_inputs(writer);
    write_results(writer);
    write_load(writer, &analysis);
    write_evaluate(writer, &analysis);
    write_stores(writer);
    fputs("};\n", writer->out);
    for (int stage = 0; stage < analysis.stages; stage++)
        write_folds(writer, &analysis, stage);
}
