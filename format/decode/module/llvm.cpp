#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Target.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <memory>
#include <stdexcept>

#include "format/decode/jit.h"

namespace weir::format::decoding {
namespace {

using Message = std::unique_ptr<char, decltype(&LLVMDisposeMessage)>;

void check(LLVMErrorRef error) {
    if (error != nullptr) {
        const std::unique_ptr<char, decltype(&LLVMDisposeErrorMessage)> text(LLVMGetErrorMessage(error),
                                                                             LLVMDisposeErrorMessage);
        throw std::runtime_error(text.get());
    }
}

/// Calls a function of LLVM that sets a message and returns true when it fails.
void check_call(const auto& call) {
    char* text = nullptr;
    const bool failed = call(&text);
    const Message message(text, LLVMDisposeMessage);
    if (failed) {
        throw std::runtime_error(text);
    }
}

class Compiler {
public:
    Compiler() {
        LLVMInitializeNativeTarget();
        LLVMInitializeNativeAsmPrinter();
        const Message triple(LLVMGetDefaultTargetTriple(), LLVMDisposeMessage);
        const Message processor(LLVMGetHostCPUName(), LLVMDisposeMessage);
        const Message features(LLVMGetHostCPUFeatures(), LLVMDisposeMessage);
        LLVMTargetRef target = nullptr;
        check_call([&](char** error) { return LLVMGetTargetFromTriple(triple.get(), &target, error); });
        machine_ = LLVMCreateTargetMachine(target, triple.get(), processor.get(), features.get(),
                                           LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelDefault);
        // Copies of a loop's body would take longer to compile than they save.
        LLVMPassBuilderOptionsSetLoopInterleaving(options_, 0);
        LLVMPassBuilderOptionsSetLoopUnrolling(options_, 0);
        check(LLVMOrcCreateLLJIT(&jit_, nullptr));
        // The optimiser turns some loops into calls of the C library, such as memcpy().
        LLVMOrcDefinitionGeneratorRef symbols = nullptr;
        check(LLVMOrcCreateDynamicLibrarySearchGeneratorForProcess(&symbols, 0, nullptr, nullptr));
        LLVMOrcJITDylibAddGenerator(LLVMOrcLLJITGetMainJITDylib(jit_), symbols);
    }

    void* compile(const std::string& text) {
        LLVMModuleRef module = nullptr;
        LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(text.data(), text.size(), "");
        check_call([&](char** error) {
            return LLVMParseIRInContext(LLVMOrcThreadSafeContextGetContext(context_), buffer, &module, error);
        });
        check_call([&](char** error) { return LLVMVerifyModule(module, LLVMReturnStatusAction, error); });
        const std::string name = "layout" + std::to_string(++functions_);
        LLVMSetValueName2(LLVMGetNamedFunction(module, "run"), name.data(), name.size());
        LLVMSetTarget(module, LLVMOrcLLJITGetTripleString(jit_));
        LLVMSetDataLayout(module, LLVMOrcLLJITGetDataLayoutStr(jit_));
        check(LLVMRunPasses(module, "default<O2>", machine_, options_));
        check(LLVMOrcLLJITAddLLVMIRModule(jit_, LLVMOrcLLJITGetMainJITDylib(jit_),
                                          LLVMOrcCreateNewThreadSafeModule(module, context_)));
        LLVMOrcExecutorAddress address = 0;
        check(LLVMOrcLLJITLookup(jit_, &address, name.c_str()));
        return reinterpret_cast<void*>(address);
    }

private:
    LLVMOrcThreadSafeContextRef context_ = LLVMOrcCreateNewThreadSafeContext();
    LLVMPassBuilderOptionsRef options_ = LLVMCreatePassBuilderOptions();
    LLVMTargetMachineRef machine_ = nullptr;
    LLVMOrcLLJITRef jit_ = nullptr;
    unsigned functions_ = 0;
};

void* compile_text(const std::string& text, std::string& error) {
    try {
        // It is never taken down, since its code may run until the process ends.
        static Compiler compiler;
        return compiler.compile(text);
    } catch (const std::runtime_error& failure) {
        error = failure.what();
        return nullptr;
    }
}

}  // namespace

extern "C" const JitModule weir_module_entry{.compile = compile_text};

}  // namespace weir::format::decoding
