// The part of Python's stable ABI that is used here, so that the build needs none of Python's headers.
#ifndef COPYPLAN_PYTHON_H
#define COPYPLAN_PYTHON_H
#include <stdint.h>

struct PyObject;
struct PyMethodDef {
  const char* name;
  void* function;
  int flags;
  const char* doc;
};

extern "C" {
extern PyObject* PyExc_Exception;
void Py_DecRef(PyObject*);
PyObject* Py_BuildValue(const char*, ...);
PyObject* PyBool_FromLong(long);
char* PyBytes_AsString(PyObject*);
PyObject* PyBytes_FromStringAndSize(const char*, intptr_t);
intptr_t PyBytes_Size(PyObject*);
PyObject* PyCFunction_NewEx(PyMethodDef*, PyObject*, PyObject*);
void PyErr_Clear();
int PyErr_ExceptionMatches(PyObject*);
PyObject* PyErr_Occurred();
void PyEval_RestoreThread(void*);
void* PyEval_SaveThread();
long long PyLong_AsLongLong(PyObject*);
void* PyLong_AsVoidPtr(PyObject*);
PyObject* PyLong_FromLong(long);
PyObject* PyObject_CallMethodObjArgs(PyObject*, PyObject*, ...);
PyObject* PyObject_GetAttr(PyObject*, PyObject*);
PyObject* PyObject_GetItem(PyObject*, PyObject*);
int PyObject_IsTrue(PyObject*);
PyObject* PyObject_Type(PyObject*);
PyObject* PyTuple_GetItem(PyObject*, intptr_t);
intptr_t PyTuple_Size(PyObject*);
PyObject* PyUnicode_InternFromString(const char*);
}

enum Convention { kOneArgument = 0x8, kArgumentList = 0x80 };

// Defines what makes a built-in function of `name`.
#define EXPORT(name, convention)                                                              \
  extern "C" PyObject* copyplan_native_##name(PyObject* state) {                              \
    static PyMethodDef method = {#name, reinterpret_cast<void*>(name), convention, nullptr};  \
    return PyCFunction_NewEx(&method, state, nullptr);                                        \
  }

namespace {

// A string that is made once. The GIL guards it.
#define NAME(text) [] { static PyObject* made; return made ? made : made = PyUnicode_InternFromString(text); }()

// An owned reference. It is null after an error, and so is whatever is asked of it; an integer is then -1.
class Object {
 public:
  explicit Object(PyObject* owned) : object_(owned) {}
  Object(const Object&) = delete;
  ~Object() { Py_DecRef(object_); }
  operator PyObject*() const { return object_; }
  int64_t integer() const { return object_ ? PyLong_AsLongLong(object_) : -1; }

 private:
  PyObject* object_;
};

Object attribute(PyObject* of, PyObject* name) { return Object(of ? PyObject_GetAttr(of, name) : nullptr); }
Object result(PyObject* of, PyObject* method) { return Object(of ? PyObject_CallMethodObjArgs(of, method, nullptr) : nullptr); }

}  // namespace
#endif
