"""The names that a tasklet's variables cannot have, and the names that its code uses."""

import re

KEYWORD = re.compile(
    "alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|char(16|32)_t|class|compl|"
    "const|const_cast|constexpr|continue|decltype|default|delete|do|double|dynamic_cast|else|enum|explicit|"
    "export|extern|false|float|for|friend|goto|if|inline|int|long|mutable|namespace|new|noexcept|not|not_eq|"
    "nullptr|operator|or|or_eq|private|protected|public|register|reinterpret_cast|return|short|signed|sizeof|"
    "static|static_assert|static_cast|struct|switch|template|this|thread_local|throw|true|try|typedef|typeid|"
    "typename|union|unsigned|using|virtual|void|volatile|wchar_t|while|xor|xor_eq|"
    # CUDA's, and the macro that declares a tasklet's function.
    "__(global|device|host|shared|constant|managed|grid_constant|forceinline|noinline)__|CP_DEVICE|"
    # The compilers' own.
    "__(alignof|asm|attribute|complex|const|imag|inline|real|restrict|signed|typeof|volatile)(__)?|"
    "__(extension|label|func|FUNCTION|PRETTY_FUNCTION)__|__(decltype|int128|null|thread)|_Complex|"
    # Macros that cannot be hidden.
    "__(LINE|FILE|BASE_FILE|FILE_NAME|INCLUDE_LEVEL|COUNTER|DATE|TIME|TIMESTAMP|VA_ARGS|VA_OPT)__|"
    "__has_(include|include_next|attribute|cpp_attribute|c_attribute|builtin)|__cplusplus|_Pragma"
)
"""No variable can have these names. Any other macro is hidden around a tasklet that has its name."""

NO_CONNECTOR = re.compile(
    f"{KEYWORD.pattern}|char8_t|co_await|co_return|co_yield|concept|consteval|constinit|requires|"
    "u?int(8|16|32|64)_t|size_t|threadIdx|blockIdx|blockDim|gridDim|NULL"
)
"""Also C++20's keywords, and the types and variables that any code may need."""

_WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*", re.ASCII)


def words(code: str | None) -> frozenset[str]:
    """What may be a variable's name in `code`. The symbols among them become its variables."""
    return frozenset(_WORD.findall(code or ""))
