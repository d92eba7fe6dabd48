"""Taking a compiler's command line apart. A word that is not known here stays as it was typed."""

SOURCES = (".cu", ".c", ".cc", ".cpp", ".cxx", ".C")
INCLUDE_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include")
MACRO_FLAGS = ("-D", "-U")
OUTPUT_FLAGS = ("-o", "--output-file")
PREPROCESSING = ("-E", "--preprocess", "-M", "--generate-dependencies", "-MM", "--generate-nonsystem-dependencies")
ONLY_READING = (*PREPROCESSING, "-dryrun", "--dryrun")
TO_OBJECT = ("-c", "--compile", "-dc", "--device-c", "-dw", "--device-w")

# The options whose value may be the next word. nvcc's are from its --help, with the -X options that it leaves out.
_GCC_WITH_VALUE = """
    -A -B -D -I -L -MF -MQ -MT -T -U -Xassembler -Xlinker -Xpreprocessor -aux-info -dumpbase -dumpbase-ext -dumpdir -e
    -idirafter -imacros -imultilib -include -iprefix -iquote -isysroot -isystem -iwithprefix -iwithprefixbefore -l -o
    -specs -u -wrapper -x -z --for-assembler --for-linker --language --output --param --sysroot
"""
_NVCC_WITH_VALUE = """
    --output-file -o --pre-include -include --library -l --define-macro -D --undefine-macro -U --include-path -I
    --system-include -isystem --library-path -L --output-directory -odir --compiler-bindir -ccbin --archiver-binary
    -arbin --cudart -cudart --cudadevrt -cudadevrt --libdevice-directory -ldir --target-directory -target-dir
    --optimization-info -opt-info --optimize -O --Ofast-compile -Ofc --dopt -dopt --ftemplate-backtrace-limit
    -ftemplate-backtrace-limit --ftemplate-depth -ftemplate-depth --x -x --std -std --machine -m --compiler-options
    -Xcompiler --linker-options -Xlinker --archive-options -Xarchive --ptxas-options -Xptxas --nvlink-options -Xnvlink
    --static-global-template-stub -static-global-template-stub --device-entity-has-hidden-visibility
    -device-entity-has-hidden-visibility --threads -t --split-compile -split-compile --split-compile-extended
    -split-compile-extended --fdevice-time-trace -fdevice-time-trace --keep-dir -keep-dir --time -time --run-args
    -run-args --input-drive-prefix -idp --dependency-drive-prefix -ddp --drive-prefix -dp --dependency-target-name -MT
    --dependency-output -MF --gpu-architecture -arch --gpu-code -code --generate-code -gencode
    --relocatable-device-code -rdc --entries -e --maxrregcount -maxrregcount --ftz -ftz --prec-div -prec-div
    --prec-sqrt -prec-sqrt --fmad -fmad --default-stream -default-stream --Werror -Werror --diag-error -diag-error
    --diag-suppress -diag-suppress --diag-warn -diag-warn --host-linker-script -hls --brief-diagnostics -brief-diag
    --jump-table-density -jtd --device-stack-protector -device-stack-protector --compress-mode -compress-mode
    --frandom-seed -frandom-seed --options-file -optf --qpp-config -qpp-config --sanitize -sanitize
    --fdevice-sanitize -fdevice-sanitize --version-ident -dQ --tileiras-options -Xtileiras --tile-preview -tile-preview
    --apply-controls -apply-controls --nvprune-options -Xnvprune --stdlib -stdlib --fmax-errors -fmax-errors
    --fdevice-time-trace-granularity -fdevice-time-trace-granularity -Xcicc -Xcudafe -Xfatbin -Xnvvm
"""
GCC_WITH_VALUE = frozenset(_GCC_WITH_VALUE.split())
NVCC_WITH_VALUE = frozenset(_NVCC_WITH_VALUE.split())
_GCC_JOINED = (*INCLUDE_FLAGS[:4], *MACRO_FLAGS, "-o")
_NVCC_JOINED = ("-I", *MACRO_FLAGS)


class Option:
    """One option with its value, or one input file, whose flag is empty. `words` is how it was written."""

    __slots__ = ("flag", "value", "words")

    def __init__(self, flag: str, value: str, words: list[str]) -> None:
        self.flag = flag
        self.value = value
        self.words = words


def parse(words: list[str], nvcc: bool) -> list[Option]:
    with_value = NVCC_WITH_VALUE if nvcc else GCC_WITH_VALUE
    options = []
    position = 0
    while position < len(words):
        word = words[position]
        if word in with_value and position + 1 < len(words):
            option = Option(word, words[position + 1], words[position : position + 2])
        else:
            flag, value = _split(word, nvcc)
            option = Option(flag, value, [word])
        options.append(option)
        position += len(option.words)
    return options


def _split(word: str, nvcc: bool) -> tuple[str, str]:
    """The flag and the value of an option that is written as one word."""
    if word == "-" or not word.startswith("-"):
        return "", word
    name, _, value = word.partition("=")
    if nvcc and name in NVCC_WITH_VALUE:
        return name, value
    if nvcc and word.startswith("-t") and word[2:].isdigit():
        return "-t", word[2:]
    for flag in _NVCC_JOINED if nvcc else _GCC_JOINED:
        if word.startswith(flag):
            return flag, word.removeprefix(flag)
    return name, value


def having(options: list[Option], *flags: str) -> list[Option]:
    return [option for option in options if option.flag in flags]


def without(options: list[Option], *flags: str) -> list[Option]:
    return [option for option in options if option.flag not in flags]


def words_of(options: list[Option]) -> list[str]:
    words = []
    for option in options:
        words += option.words
    return words


def input_files(options: list[Option]) -> list[str]:
    return [option.value for option in having(options, "")]


def value_of(flag: str, words: list[str]) -> str:
    """In the command of one of nvcc's steps; empty if it is not there."""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word == flag:
            return following
        if word.startswith(f"{flag}="):
            return word.removeprefix(f"{flag}=")
    return ""
