#include "agent/process/program.h"

#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "syncset/base/files.h"

/* The kernel follows only so many #! lines. */
enum {
    MOST_INTERPRETERS = 4
};

/* The kernel reads so much of a program to tell what it is. */
typedef union {
    char text[256 + 1];
    ElfW(Ehdr) elf;
} Head;

GStrv program_paths(const char *name, const char *search_path)
{
    if (strchr(name, '/'))
        return g_strdupv((char *[]){(char *)name, NULL});

    GStrv paths = g_strsplit(*search_path ? search_path : ".", ":", -1);
    for (char **path = paths; *path; path++)
        replace_text(path, g_strconcat(**path ? *path : ".", "/", name, NULL));
    return paths;
}

/* Returns the first that can be run, or else the first that is a file, or NULL. */
static char *find_program(const char *name, const char *search_path)
{
    g_auto(GStrv) paths = program_paths(name, search_path);
    const char *found = strchr(name, '/') ? name : NULL;

    for (char **path = paths; *path; path++)
        if (g_file_test(*path, G_FILE_TEST_IS_REGULAR) &&
            (!found || (access(found, X_OK) != 0 && access(*path, X_OK) == 0)))
            found = *path;
    return g_strdup(found);
}

/* Returns whether it is text. */
static bool read_head(Fd fd, Head *head)
{
    *head = (Head){""};
    return read(fd, head->text, sizeof head->text - 1) == (ssize_t)strlen(head->text);
}

bool program_is_text(const char *path)
{
    g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC);
    Head head;

    return read_head(fd, &head);
}

static char *why_missing(const char *name, const char *search_path, int cause)
{
    g_autofree char *target = g_file_read_link(name, NULL), *folder = g_get_current_dir();

    if (strchr(name, ' '))
        return g_strdup_printf("there is no program \"%s\"; give each word of the command separately, or put sh -c "
                               "before it",
                               name);
    if (!strchr(name, '/'))
        return g_file_test(name, G_FILE_TEST_IS_REGULAR)
                   ? g_strdup_printf("the command \"%s\" is not in the PATH, but in the working folder; write ./%s",
                                     name, name)
                   : g_strdup_printf("the command \"%s\" is not in the PATH %s", name, search_path);
    if (target)
        return g_strdup_printf("\"%s\" is a link to \"%s\": %s", name, target, g_strerror(cause));
    if (*name == '~' || *name == '$')
        return g_strdup_printf("there is no program \"%s\", since no shell expands the command; write the path in full",
                               name);
    return g_strdup_printf("cannot run \"%s\"%s%s: %s", name, *name == '/' ? "" : " in ", *name == '/' ? "" : folder,
                           g_strerror(cause));
}

static char *binary_fault(const char *path, Fd fd, const Head *head, int exit_code)
{
    static const char *const processors[] = {[EM_386] = "i386",        [EM_X86_64] = "x86_64", [EM_ARM] = "arm",
                                             [EM_AARCH64] = "aarch64", [EM_PPC64] = "ppc64",   [EM_RISCV] = "riscv"};
    g_auto(Fd) self = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    const ElfW(Ehdr) *elf = &head->elf;
    struct utsname here;
    Head own;

    read_head(self, &own);
    uname(&here);

    bool is_elf = memcmp(elf->e_ident, ELFMAG, SELFMAG) == 0;
    if (!is_elf || elf->e_machine != own.elf.e_machine) {
        const char *processor = is_elf && elf->e_machine < G_N_ELEMENTS(processors) ? processors[elf->e_machine] : NULL;

        /* An emulator may have run it. */
        return exit_code < EXIT_NOT_RUNNABLE ? NULL
                                             : g_strdup_printf("\"%s\" is built for %s, but this node runs Linux on %s",
                                                               path, processor ?: "another system", here.machine);
    }

    ElfW(Phdr) segment;
    lseek(fd, (off_t)elf->e_phoff, SEEK_SET);
    for (int i = 0; i < elf->e_phnum && read(fd, &segment, sizeof segment) == sizeof segment; i++) {
        char loader[PATH_MAX] = "";

        if (segment.p_type == PT_INTERP && pread(fd, loader, sizeof loader - 1, (off_t)segment.p_offset) > 0 &&
            file_size(loader) < 0)
            return g_strdup_printf("\"%s\" needs the loader %s, which this node lacks; it was built for another system",
                                   path, loader);
    }
    return NULL;
}

/* Returns the interpreter that a #! line names, also through `env`, or NULL. It cuts up the line. */
static const char *interpreter_of(char *line)
{
    char *rest;
    const char *first = strtok_r(line + strlen("#!"), " \t", &rest), *word = first;

    if (first && g_str_has_suffix(first, "/env") && access(first, X_OK) == 0)
        while ((word = strtok_r(NULL, " \t", &rest)) && g_str_equal(word, "-S"))
            continue;
    return word && *word != '-' && !strchr(word, '=') ? word : NULL;
}

static char *find_fault(const char *name, const char *search_path, int exit_code, int depth);

static char *script_fault(const char *path, char *line, const char *search_path, int exit_code, int depth)
{
    *strchrnul(line, '\n') = '\0';
    if (g_str_has_suffix(line, "\r"))
        return g_strdup_printf("\"%s\" has Windows line ends (CRLF); convert it with dos2unix", path);
    if (g_str_has_prefix(line, "\uFEFF#!"))
        return g_strdup_printf("\"%s\" has a byte order mark before its #! line; convert it with dos2unix", path);
    if (!g_str_has_prefix(line, "#!"))
        return g_str_has_suffix(path, ".py")
                   ? g_strdup_printf("\"%s\" has no #! line, so a shell ran it; put python3 before it", path)
                   : NULL;

    const char *interpreter = interpreter_of(line);
    g_autofree char *fault =
        interpreter && depth < MOST_INTERPRETERS ? find_fault(interpreter, search_path, exit_code, depth + 1) : NULL;
    return fault ? g_strdup_printf("\"%s\" names an interpreter in its #! line that does not start: %s", path, fault)
                 : NULL;
}

static char *find_fault(const char *name, const char *search_path, int exit_code, int depth)
{
    g_autofree char *path = find_program(name, search_path);
    struct stat status;
    Head head;

    if (!path || stat(path, &status) != 0)
        return why_missing(name, search_path, errno);
    if (!S_ISREG(status.st_mode))
        return g_strdup_printf("\"%s\" is %s, not a program", path,
                               S_ISDIR(status.st_mode) ? "a folder" : "a device or pipe");
    if (access(path, X_OK) != 0)
        return status.st_mode & S_IXOTH || (status.st_mode & S_IXUSR && status.st_uid == geteuid())
                   ? g_strdup_printf("\"%s\" is on a file system that is mounted noexec", path)
                   : g_strdup_printf("\"%s\" is not executable; run chmod +x on it, or put its interpreter before it",
                                     path);

    g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    return read_head(fd, &head) || g_str_has_prefix(head.text, "#!")
               ? script_fault(path, head.text, search_path, exit_code, depth)
               : binary_fault(path, fd, &head, exit_code);
}

char *program_fault(const char *name, const char *search_path, int exit_code)
{
    return find_fault(name, search_path, exit_code, 0);
}
