// An "EthosUBackend" for ExecuTorch's runtime on the host. It passes each delegate call to a callback.
#include <executorch/runtime/backend/interface.h>

#include <vector>

using namespace executorch::runtime;

namespace {

// Gets the delegate's bytes, and each argument's memory and size. Zero is success.
using Callback = int (*)(const void* delegate, size_t delegate_bytes, size_t count, void** buffers, size_t* sizes);
Callback callback = nullptr;

class HostBackend final : public BackendInterface {
 public:
  bool is_available() const override { return callback != nullptr; }

  Result<DelegateHandle*> init(BackendInitContext&, FreeableBuffer* processed, ArrayRef<CompileSpec>) const override {
    return processed;
  }

  Error execute(BackendExecutionContext&, DelegateHandle* handle, Span<EValue*> arguments) const override {
    std::vector<void*> buffers;
    std::vector<size_t> sizes;
    for (EValue* argument : arguments) {
      buffers.push_back(argument->toTensor().mutable_data_ptr());
      sizes.push_back(argument->toTensor().nbytes());
    }
    const auto* delegate = static_cast<FreeableBuffer*>(handle);
    const int status = callback(delegate->data(), delegate->size(), buffers.size(), buffers.data(), sizes.data());
    return status == 0 ? Error::Ok : Error::Internal;
  }
};

HostBackend backend;

}  // namespace

extern "C" int install(Callback simulate) {
  callback = simulate;
  return static_cast<int>(register_backend({"EthosUBackend", &backend}));
}
