// Calls an entry point, and waits for its work, in one release of the GIL. See calls.py.
#include "python.h"

namespace {

struct Target {
  int32_t (*entry)(void* handle, const void* words, void* stream);
  int32_t (*wait)(void* handle, void* stream);
  void* handle;
  int64_t recording;  // What `wait` returns for a stream whose work is recorded, and so has no end.
};

// Takes the words, the stream and whether to wait. Returns the status.
PyObject* call(PyObject* state, PyObject* const* arguments, intptr_t) {
  const Target& target = *reinterpret_cast<const Target*>(PyBytes_AsString(state));
  const char* const words = PyBytes_AsString(arguments[0]);
  void* const stream = PyLong_AsVoidPtr(arguments[1]);
  const bool waits = PyObject_IsTrue(arguments[2]);
  if (PyErr_Occurred()) return nullptr;
  void* const thread = PyEval_SaveThread();
  int32_t status = target.entry(target.handle, words, stream);
  if (!status && waits && (status = target.wait(target.handle, stream)) == target.recording) status = 0;
  PyEval_RestoreThread(thread);
  return PyLong_FromLong(status);
}

}  // namespace

EXPORT(call, kArgumentList)
