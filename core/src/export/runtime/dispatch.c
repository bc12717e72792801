/* Takes a call from a function of the header to the entry for its types, ranks and fixed arguments. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime.h"

enum { MOST_RANK = 16, SLOT = 0, TYPE, RANK, USE };

static const char *const TYPE_NAMES[] = {"f32", "f64", "f16", "bf16", "i8", "i32", "i64", "u8", "bool"};

typedef struct {
  char *at, *end;
} text;

OPTASK_FORMAT(2) static void add(text *to, const char *format, ...) {
  va_list values;
  va_start(values, format);
  int length = vsnprintf(to->at, to->end - to->at, format, values);
  va_end(values);
  to->at += optask_min_int(length, to->end - to->at - 1);
}

static int count_of(const optask_slot *slot) { return slot->tensors && slot->count > 0 ? slot->count : 0; }

static int values_of(const optask_argument *it) { return it->values && it->count > 0 ? it->count : 0; }

/* As in `cpu x=f32[_,_] gain=f32[_] axis=-1 eps=_`. */
static int write_key(const optask_run *r, text key, const optask_slot *inputs, const optask_argument *arguments) {
  add(&key, "%s", r->call->device == OPTASK_CUDA ? "cuda" : r->call->device == OPTASK_CPU ? "cpu" : "?");
  for (const optask_slot *slot = inputs; slot->name; slot++)
    for (int member = 0; member < count_of(slot); member++) {
      const optask_tensor *it = &slot->tensors[member];
      if (it->type < 0 || it->type > OPTASK_BOOL || it->rank < 0 || it->rank > MOST_RANK)
        return optask_fail(r, OPTASK_INVALID, "`%s` has the type %d and the rank %d", slot->name, it->type, it->rank);
      slot->is_list ? add(&key, " %s.%d", slot->name, member) : add(&key, " %s", slot->name);
      add(&key, "=%s[%.*s]", TYPE_NAMES[it->type], it->rank ? 2 * it->rank - 1 : 0, "_,_,_,_,_,_,_,_,_,_,_,_,_,_,_,_");
    }
  for (const optask_argument *it = arguments; it->name; it++)
    for (int at = 0; at < values_of(it); at++) {
      at ? add(&key, ",") : add(&key, " %s=", it->name);
      if (it->kind == 'i') add(&key, "%lld", (long long)((const int64_t *)it->values)[at]);
      if (it->kind == 'b') add(&key, "%s", ((const bool *)it->values)[at] ? "true" : "false");
      if (it->kind == 's') add(&key, "%s", (const char *)it->values);
      if (it->kind == 'f' || it->kind == 'n') add(&key, "_");
    }
  return OPTASK_OK;
}

static bool takes(const optask_overload *overload, const int64_t *extents, ptrdiff_t count) {
  for (ptrdiff_t axis = 0; axis < count; axis++)
    if (overload->extents[axis] >= 0 && overload->extents[axis] != extents[axis]) return false;
  return true;
}

/* Checks a tensor against what it must be like, and gives its address. */
static int take(const optask_run *r, const char *what, const optask_slot *slot, const optask_tensor *it,
                const optask_tensor *like, void **data) {
  if (!it) return optask_fail(r, OPTASK_INVALID, "%s`%s` is missing", what, slot->name);
  if (it->type != like->type || it->rank != like->rank || memcmp(it->shape, like->shape, like->rank * sizeof(int64_t)))
    return optask_fail(r, OPTASK_INVALID, "%s`%s` must be %s%s", what, slot->name, TYPE_NAMES[like->type],
                       optask_show(like->shape, like->rank));
  bool is_empty = false;
  for (int axis = 0; axis < it->rank; axis++) is_empty |= it->shape[axis] == 0;
  if (!it->data && !is_empty) return optask_fail(r, OPTASK_INVALID, "%s`%s` has no data", what, slot->name);
  *data = is_empty ? NULL : it->data;
  return OPTASK_OK;
}

static const optask_tensor *member_of(const optask_tensor *tensors, int member) { return tensors ? tensors + member : NULL; }

/* Fills in the outputs, or else gathers their addresses and those of their gradients. It chooses the backward. */
static int match_outputs(optask_run *r, const optask_overload *overload, const optask_slot *outputs,
                         const int64_t *extents, void **data) {
  const int(*all)[4] = overload->outputs, count = overload->output_count;
  int passing = 0, given = 0, last = 0;
  for (int at = 0, member = 0; at < count; extents += all[at++][RANK]) {
    const optask_slot *slot = &outputs[all[at][SLOT]];
    member = at > 0 && all[at - 1][SLOT] == all[at][SLOT] ? member + 1 : 0;
    if (slot->is_list && member >= slot->count)
      return optask_fail(r, OPTASK_INVALID, "`%s` has too few tensors", slot->name);
    optask_tensor like = {NULL, all[at][TYPE], all[at][RANK], {0}}, *own = (optask_tensor *)member_of(slot->tensors, member);
    memcpy(like.shape, extents, like.rank * sizeof(int64_t));
    char use = (char)all[at][USE];
    if (r->task == OPTASK_MEASURE) {
      if (own) like.data = own->data, *own = like;
      continue;
    }
    if (r->task < OPTASK_BACKWARD || strchr("rRx", use)) TRY(take(r, "", slot, own, &like, &data[at]));
    if (r->task < OPTASK_BACKWARD || strchr("-x", use)) continue;
    passing++;
    if (!slot->gradients) continue;
    TRY(take(r, "the gradient of ", slot, slot->gradients + member, &like, &data[count + at]));
    given++, last = at;
  }
  if (given == passing) return OPTASK_OK;
  if (given != 1 || !strchr("RP", all[last][USE]))
    return optask_fail(r, OPTASK_INVALID, "the gradient of an output is missing; give zeros for it");
  r->task += 1 + last;
  return OPTASK_OK;
}

static int run(optask_run *r, const optask_overload *overload, const optask_slot *inputs,
               const optask_slot *outputs, optask_needs *needs) {
  int count = r->input_count + overload->output_count, input = 0;
  int64_t found[OPTASK_EXTENTS + MOST_RANK * overload->output_count];
  void *data[2 * count + 1];
  memset(data, 0, sizeof data);
  TRY(overload->entry(r->call, OPTASK_MEASURE, data, r->numbers, r->extents, found));
  TRY(match_outputs(r, overload, outputs, found + OPTASK_EXTENTS, data + r->input_count));
  if (r->task == OPTASK_MEASURE) {
    if (needs) *needs = (optask_needs){found[OPTASK_SCRATCH], found[OPTASK_BACKWARD_SCRATCH], found[OPTASK_SAVED]};
    return OPTASK_OK;
  }
  for (const optask_slot *slot = inputs; slot->name; slot++)
    for (int member = 0; member < count_of(slot); member++, input++) {
      const optask_tensor *own = slot->tensors + member;
      TRY(take(r, "", slot, own, own, &data[input]));
      if (r->task >= OPTASK_BACKWARD && overload->trained[input] == 't')
        TRY(take(r, "the gradient of ", slot, member_of(slot->gradients, member), own,
                 &data[count + overload->output_count + input]));
    }
  return overload->entry(r->call, r->task, data, r->numbers, r->extents, NULL);
}

int optask_dispatch(const char *name, const optask_overload *overloads, const optask_call *call, int task,
                    const optask_slot *inputs, const optask_argument *arguments,
                    const optask_slot *outputs, optask_needs *needs) {
  optask_run r = {.name = name, .call = call, .task = task};
  if (!call) return optask_fail(&r, OPTASK_INVALID, "`call` is null");
  if (task == OPTASK_FORWARD && call->saved) r.task = OPTASK_KEEPING;
  size_t longest = 0;
  for (const optask_overload *it = overloads; it->key; it++) longest = optask_max_int(longest, strlen(it->key));
  char key[longest + 256], known[1024] = "";
  TRY(write_key(&r, (text){key, key + sizeof key}, inputs, arguments));

  /* The key has a character for each extent and each number. */
  int64_t extents[sizeof key], *extent = extents;
  optask_number numbers[sizeof key], *number = numbers;
  const optask_overload *overload = overloads;
  while (overload->key && strcmp(overload->key, key)) overload++;
  if (!overload->key) {
    text list = {known, known + sizeof known};
    for (overload = overloads; overload->key; overload++) add(&list, "\n  %s", overload->key);
    return optask_fail(&r, OPTASK_NOT_EXPORTED, "it was not exported for\n  %s\nbut for%s", key, known);
  }
  for (const optask_slot *slot = inputs; slot->name; slot++)
    for (int member = 0; member < count_of(slot); member++, r.input_count++)
      for (int axis = 0; axis < slot->tensors[member].rank; axis++) *extent++ = slot->tensors[member].shape[axis];
  for (const optask_argument *it = arguments; it->name; it++)
    for (int at = 0; at < values_of(it) && strchr("fn", it->kind); at++)
      memcpy(number++, (const optask_number *)it->values + at, sizeof *number);
  /* Those of one key follow each other, and the last says best what is wrong. */
  while (!takes(overload, extents, extent - extents) && overload[1].key && !strcmp(overload[1].key, key))
    overload++;
  r.extents = extents;
  r.numbers = numbers;
  return run(&r, overload, inputs, outputs, needs);
}
