// Reads where arrays are and how they are laid out, faster than Python code can. See array_reader.py.
#include "python.h"

#include <stdlib.h>

namespace {

// A dict of words, which it goes on holding. Its keys must outlive this.
template <class Words>
class Table {
 public:
  explicit Table(PyObject* dict) : dict_(dict) {}

  // Null if it holds none.
  const Words* operator[](PyObject* key) {
    if (key == last_key_) return last_;
    const Object found(key ? PyObject_GetItem(dict_, key) : nullptr);
    last_key_ = key;
    return last_ = found && PyBytes_Size(found) ? reinterpret_cast<const Words*>(PyBytes_AsString(found)) : nullptr;
  }

 private:
  PyObject *dict_, *last_key_ = nullptr;
  const Words* last_ = nullptr;
};

struct NumPyFields {  // They follow the object's header, in NumPy 1 and 2 alike. array_reader.py makes sure.
  int64_t data;
  int rank;
  const int64_t *shape, *strides;
  PyObject *base, *dtype;
  int flags;
};

struct DLTensor {
  int64_t data;
  int32_t device_type, device_id, rank;
  uint32_t dtype;
  const int64_t *shape, *strides;
  int64_t byte_offset;
};

struct Kind {
  enum : int64_t { kNumPy, kCuPy, kPyTorch } library;
  union {
    int64_t header_bytes;                    // NumPy's.
    int (*describe)(PyObject*, DLTensor*);  // PyTorch's, from DLPack's C interface.
  };
};

struct DType {
  int64_t number, itemsize, is_complex;
};

class Words {
 public:
  Words() = default;
  Words(const Words&) = delete;
  ~Words() { free(items_); }

  // Null if there is no memory.
  int64_t* extend(int64_t count) {
    if (size_ + count > room_) {
      void* const moved = realloc(items_, (room_ = 2 * (size_ + count) + 32) * sizeof *items_);
      if (!moved) return nullptr;
      items_ = static_cast<int64_t*>(moved);
    }
    return items_ + (size_ += count) - count;
  }

  Object bytes() const { return Object(PyBytes_FromStringAndSize(reinterpret_cast<char*>(items_), size_ * sizeof *items_)); }

 private:
  int64_t *items_ = nullptr, size_ = 0, room_ = 0;
};

// Each function that takes an array returns false unless that is an ordinary one.
class Reader {
 public:
  explicit Reader(PyObject* tables) : kinds_(PyTuple_GetItem(tables, 0)), dtypes_(PyTuple_GetItem(tables, 1)) {}

  bool add(PyObject* array) {
    const Kind* const kind = kinds_[Object(PyObject_Type(array))];
    if (!kind) return false;
    if (kind->library == Kind::kNumPy) return add_numpy(*reinterpret_cast<NumPyFields*>(reinterpret_cast<char*>(array) + kind->header_bytes));
    return kind->library == Kind::kCuPy ? add_cupy(array) : add_tensor(array, *kind);
  }

  PyObject* finish() const { return Py_BuildValue("OOK", +addresses_.bytes(), +layouts_.bytes(), homes_); }

 private:
  static constexpr int kMostDevices = 31;

  // Adds all of an `ArrayLayout` of support/direct/pairs.h but its shape and strides, and returns their place.
  int64_t* start(bool on_device, const DType* dtype, bool writable, int64_t rank) {
    int64_t* const words = dtype && rank >= 0 ? layouts_.extend(5 + 2 * rank) : nullptr;
    if (!words) return nullptr;
    words[0] = on_device, words[1] = dtype->number, words[2] = dtype->itemsize, words[3] = writable, words[4] = rank;
    return words + 5;
  }

  bool add_address(int64_t address, bool empty) {
    int64_t* const word = address || empty ? addresses_.extend(1) : nullptr;
    if (word) *word = address;
    return word;
  }

  bool add_home(int64_t device, bool of_pytorch) {
    if (device < 0 || device >= kMostDevices) return false;
    homes_ |= 2ull << (2 * device + of_pytorch);
    return true;
  }

  bool add_numpy(const NumPyFields& array) {
    constexpr int kWritable = 0x400;
    const DType* const dtype = dtypes_[array.dtype];
    int64_t* const sizes = start(false, dtype, array.flags & kWritable, array.rank);
    if (!sizes) return false;
    for (int at = 0; at < array.rank; ++at) sizes[at] = array.shape[at], sizes[array.rank + at] = array.strides[at];
    return add_address(array.data, false);
  }

  bool add_cupy(PyObject* array) {
    const DType* const dtype = dtypes_[attribute(array, NAME("dtype"))];
    const Object shape = attribute(dtype ? array : nullptr, NAME("shape")), strides = attribute(shape ? array : nullptr, NAME("strides"));
    const Object memory = attribute(strides ? array : nullptr, NAME("data"));
    const int64_t rank = memory ? PyTuple_Size(shape) : -1;
    int64_t* const sizes = start(true, dtype, true, rank);
    if (!sizes || PyTuple_Size(strides) != rank) return false;
    bool empty = false;
    for (int at = 0; at < rank; ++at) {
      empty |= !(sizes[at] = PyLong_AsLongLong(PyTuple_GetItem(shape, at)));
      sizes[rank + at] = PyLong_AsLongLong(PyTuple_GetItem(strides, at));
    }
    const int64_t address = attribute(memory, NAME("ptr")).integer();
    return address != -1 && add_address(address, empty) && (empty || add_home(attribute(memory, NAME("device_id")).integer(), false));
  }

  bool add_tensor(PyObject* array, const Kind& kind) {
    enum { kCpu = 1, kCuda, kCudaHost };
    const DType* const dtype = dtypes_[attribute(array, NAME("dtype"))];
    if (!dtype || attribute(array, NAME("requires_grad")).integer() || result(array, NAME("is_neg")).integer()) return false;
    DLTensor tensor;
    if ((dtype->is_complex && result(array, NAME("is_conj")).integer()) || kind.describe(array, &tensor)) return false;
    if (tensor.device_type < kCpu || tensor.device_type > kCudaHost || (tensor.rank && !tensor.strides)) return false;
    int64_t* const sizes = start(tensor.device_type == kCuda, dtype, true, tensor.rank);
    if (!sizes) return false;
    const int64_t address = tensor.data + tensor.byte_offset;
    int64_t end = address + dtype->itemsize;
    bool empty = false;
    for (int at = 0; at < tensor.rank; ++at) {
      empty |= !(sizes[at] = tensor.shape[at]);
      end += (sizes[at] - 1) * (sizes[tensor.rank + at] = tensor.strides[at] * dtype->itemsize);
    }
    if (empty) return add_address(address, true);
    // A storage can be freed or shrunk under its tensors.
    const Object storage = result(array, NAME("untyped_storage"));
    const int64_t first = result(storage, NAME("data_ptr")).integer();
    if (first <= 0 || address < first || end > first + result(storage, NAME("nbytes")).integer()) return false;
    homes_ |= tensor.device_type != kCuda;
    return add_address(address, false) && (tensor.device_type != kCuda || add_home(tensor.device_id, true));
  }

  Table<Kind> kinds_;
  Table<DType> dtypes_;
  Words addresses_, layouts_;
  unsigned long long homes_ = 0;
};

PyObject* read_arrays(PyObject* tables, PyObject* arrays) {
  Reader reader(tables);
  const intptr_t count = PyTuple_Size(arrays);
  intptr_t done = 0;
  while (done < count && reader.add(PyTuple_GetItem(arrays, done))) ++done;
  if (!PyErr_Occurred() && done == count) return reader.finish();
  // Python's own reading will meet the error again, and explain it.
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return nullptr;
  PyErr_Clear();
  return Py_BuildValue("");
}

PyObject* any_moved(PyObject*, PyObject* watches) {
  struct Watch {
    const int64_t *pointer_now, *size_now;
    int64_t pointer, size;
  };
  const Watch* watch = reinterpret_cast<const Watch*>(PyBytes_AsString(watches));
  if (!watch) return nullptr;
  bool moved = false;
  for (const Watch* const end = watch + PyBytes_Size(watches) / sizeof *watch; watch < end; ++watch) {
    moved |= *watch->pointer_now != watch->pointer || *watch->size_now < watch->size;
  }
  return PyBool_FromLong(moved);
}

}  // namespace

EXPORT(read_arrays, kOneArgument)
EXPORT(any_moved, kOneArgument)
