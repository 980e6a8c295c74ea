#include "server/worker/schedule/merge/company.h"

#include <string.h>

/* However many wait, a turn looks at no more than this. */
enum { MOST_EXAMINED = 4 * MOST_STACKED_ROWS };

struct link *waiting_beside(const struct member *member) {
    return &OWNER(member->binding.memory[member->stackable->shape->b], struct buffer, memory)->waiting;
}

struct stack *home_of(struct member *member) {
    struct stackable *stackable = member->stackable;
    const struct plan *plan = member->run->plan;
    if (!stackable->stack && !stackable->is_barred && !plan->failure) {
        stackable->stack = stack_for(member->run->queue->runs, plan, stackable->shape);
        stackable->is_barred = !stackable->stack;
    }
    return stackable->is_barred ? NULL : stackable->stack;
}

/* In their bits, since the sign of a zero shows in a result. */
static bool numbers_are_equal(const jm_number *one, const jm_number *other) {
    return memcmp((const char *)&one->as, &other->as, sizeof *one - offsetof(jm_number, as)) == 0;
}

bool members_are_alike(struct member *one, struct member *other) {
    const struct stack *home = home_of(one), *others_home = home_of(other);
    if (!home || !others_home || one->run->status || other->run->status ||
        !stacks_are_alike(home, others_home))
        return false;
    for (int i = 0; i < home->shape->operand_count; i++)
        if (!home->shape->operands[i].row_bytes && (one->binding.memory[i] != other->binding.memory[i] ||
                                                    one->binding.offsets[i] != other->binding.offsets[i]))
            return false;
    for (int i = 0; i < home->shape->scalar_count; i++)
        if (!numbers_are_equal(&one->binding.scalars[i], &other->binding.scalars[i]))
            return false;
    return true;
}

bool is_first_in_queue(const struct run *run) {
    return run->ticket + run->queue->run_count == run->queue->last_ticket + 1;
}

bool has_company(struct member *member) {
    int examined = 0;
    FOR_EACH (other, struct member, link, waiting_beside(member)) {
        if (other != member && members_are_alike(member, other))
            return true;
        if (++examined == MOST_EXAMINED)
            break;
    }
    return false;
}

/* Whether the later may read what the earlier writes. All inputs are read before any output is written. */
static bool depends_on(const struct member *later, const struct member *earlier) {
    const struct stack_shape *shape = later->stackable->shape;
    const struct operand_rule *inputs = later->run->plan->steps[0].description->operands,
                              *outputs = earlier->run->plan->steps[0].description->operands;
    for (int output = 0; output < shape->operand_count; output++)
        for (int input = 0; input < shape->operand_count && shape->operands[output].is_written; input++)
            if (shape->operands[input].is_read &&
                later->binding.memory[input]->identity == earlier->binding.memory[output]->identity &&
                extents_meet(inputs[input].extent, later->binding.offsets[input], outputs[output].extent,
                             earlier->binding.offsets[output]))
                return true;
    return false;
}

/* All that is ahead of it in its queue must be in the company, and must not feed it. */
static bool keeps_its_order(const struct company *company, const struct member *member) {
    const struct run *run = member->run;
    bool is_next = is_first_in_queue(run);
    for (int i = 0; i < company->count; i++) {
        const struct member *earlier = company->members[i];
        if (earlier->run->queue != run->queue)
            continue;
        if (depends_on(member, earlier))
            return false;
        is_next |= earlier->run->ticket + 1 == run->ticket;
    }
    return is_next;
}

static void admit(struct company *company, struct member *member) {
    member->first_row = company->rows;
    company->rows += member->stackable->rows;
    company->members[company->count++] = member;
}

void company_gather(struct company *company, struct member *leader, int most_rows) {
    company->count = company->rows = 0;
    admit(company, leader);
    int examined = 0;
    FOR_EACH (member, struct member, link, waiting_beside(leader)) {
        if (member != leader && company->rows + member->stackable->rows <= most_rows &&
            members_are_alike(leader, member) && keeps_its_order(company, member))
            admit(company, member);
        if (++examined == MOST_EXAMINED)
            break;
    }
}
