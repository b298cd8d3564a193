/* Calls a handler as XLA does on a GPU, by XLA's own header. Its device's memory is the host's. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xla/ffi/api/c_api.h>

struct XLA_FFI_Error { char text[500]; };

/* What the test reads: the blocks that were given out, and how many are still out. */
struct { uint64_t blocks[8], given, live; } gpu;
static void* state;

static XLA_FFI_Error* create_error(XLA_FFI_Error_Create_Args* args) {
  static XLA_FFI_Error error;
  snprintf(error.text, sizeof error.text, "%s", args->message);
  return &error;
}
static XLA_FFI_Error* set_state(XLA_FFI_State_Set_Args* args) { return state = args->state, NULL; }
static XLA_FFI_Error* get_state(XLA_FFI_State_Get_Args* args) { return args->state = state, NULL; }
static XLA_FFI_Error* stream(XLA_FFI_Stream_Get_Args* args) { return args->stream = (void*)0x5700, NULL; }
static XLA_FFI_Error* ordinal(XLA_FFI_DeviceOrdinal_Get_Args* args) { return args->device_ordinal = 3, NULL; }

static XLA_FFI_Error* allocate(XLA_FFI_DeviceMemory_Allocate_Args* args) {
  args->data = aligned_alloc(256, 256 * (args->size / 256 + 1));
  gpu.blocks[gpu.given++ % 8] = (uintptr_t)args->data, gpu.live++;
  return NULL;
}

static XLA_FFI_Error* release(XLA_FFI_DeviceMemory_Free_Args* args) {
  free(args->data), gpu.live--;
  return NULL;
}

/* Runs a call from a float64[4] to a uint64[3], and gives its error. */
const char* run(XLA_FFI_Handler* handler, const char* call, uint64_t* results) {
  _Alignas(256) static double x[4];
  _Alignas(256) static uint64_t y[3];
  XLA_FFI_Api api = {.XLA_FFI_Error_Create = create_error, .XLA_FFI_Stream_Get = stream,
                     .XLA_FFI_State_Set = set_state, .XLA_FFI_State_Get = get_state,
                     .XLA_FFI_DeviceMemory_Allocate = allocate, .XLA_FFI_DeviceMemory_Free = release,
                     .XLA_FFI_DeviceOrdinal_Get = ordinal};
  XLA_FFI_Buffer in = {.dtype = XLA_FFI_DataType_F64, .data = x, .rank = 1, .dims = (int64_t[]){4}};
  XLA_FFI_Buffer out = {.dtype = XLA_FFI_DataType_U64, .data = y, .rank = 1, .dims = (int64_t[]){3}};
  XLA_FFI_ByteSpan name = {"call", 4}, text = {call, strlen(call)};
  XLA_FFI_CallFrame frame = {
      .api = &api,
      .stage = XLA_FFI_ExecutionStage_INSTANTIATE,
      .args = {.size = 1, .types = (XLA_FFI_ArgType[]){XLA_FFI_ArgType_BUFFER}, .args = (void*[]){&in}},
      .rets = {.size = 1, .types = (XLA_FFI_RetType[]){XLA_FFI_RetType_BUFFER}, .rets = (void*[]){&out}},
      .attrs = {.size = 1, .types = (XLA_FFI_AttrType[]){XLA_FFI_AttrType_STRING},
                .names = (XLA_FFI_ByteSpan*[]){&name}, .attrs = (void*[]){&text}}};
  XLA_FFI_Error* error = handler(&frame);
  frame.stage = XLA_FFI_ExecutionStage_EXECUTE;
  if (error || (error = handler(&frame))) return error->text;
  memcpy(results, y, sizeof y);
  return NULL;
}
