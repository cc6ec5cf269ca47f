// A Windows program, run under Wine: compile_hlsl dxc|fxc LIBRARY FILE...
// For each file that the compiler refuses, it writes the complaint to FILE.dxc or FILE.fxc; an empty one means success.
#include <stdio.h>
#include <string.h>
#include <windows.h>
#include <d3dcompiler.h>

// DXC's interfaces, as far as we call them. Each starts with IUnknown's three methods, and its blobs are like FXC's.
typedef struct { const void *text; SIZE_T size; UINT encoding; } Source;
typedef struct Result {
  struct {
    void *unknown[3];
    HRESULT (*status)(struct Result *, HRESULT *);
    void *code;
    HRESULT (*errors)(struct Result *, ID3DBlob **);
  } *methods;
} Result;
typedef struct Compiler {
  struct {
    void *unknown[3];
    HRESULT (*compile)(struct Compiler *, Source *, LPCWSTR *, UINT32, void *, const GUID *, Result **);
  } *methods;
} Compiler;
static const GUID DXC = {0x73e22d93, 0xe6ce, 0x47f3, {0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0}};
static const GUID COMPILER = {0x228b4687, 0x5a6a, 0x4730, {0x90, 0x0c, 0x97, 0x02, 0xb2, 0x20, 0x3f, 0x54}};
static const GUID RESULT = {0xcedb484a, 0xd4e9, 0x445a, {0xb9, 0x91, 0xca, 0x21, 0xca, 0x15, 0x7d, 0xc2}};

static HRESULT with_dxc(HMODULE library, Source source, ID3DBlob **errors) {
  HRESULT (*create)(const GUID *, const GUID *, Compiler **) = (void *)GetProcAddress(library, "DxcCreateInstance");
  LPCWSTR options[] = {L"-E", L"main", L"-T", L"cs_6_0", L"-HV", L"2018", L"-Ges", L"-no-warnings"};
  Compiler *compiler;
  Result *result;
  HRESULT status = create(&DXC, &COMPILER, &compiler);
  if (FAILED(status)) return status;
  status = compiler->methods->compile(compiler, &source, options, ARRAYSIZE(options), NULL, &RESULT, &result);
  if (FAILED(status)) return status;
  result->methods->status(result, &status);
  result->methods->errors(result, errors);
  return status;
}

static HRESULT with_fxc(HMODULE library, Source source, ID3DBlob **errors) {
  pD3DCompile compile = (void *)GetProcAddress(library, "D3DCompile");
  ID3DBlob *code;
  UINT flags = D3DCOMPILE_ENABLE_STRICTNESS | D3DCOMPILE_OPTIMIZATION_LEVEL0; // higher levels take far longer
  return compile(source.text, source.size, "shader", NULL, NULL, "main", "cs_5_1", flags, 0, &code, errors);
}

int main(int count, char **arguments) {
  static char text[1 << 22], path[4096];
  HMODULE library = LoadLibraryA(arguments[2]);
  if (!library) return fprintf(stderr, "cannot load %s: error %lu\n", arguments[2], GetLastError()), 1;
  for (int i = 3; i < count; i++) {
    FILE *file = fopen(arguments[i], "rb");
    if (!file) return perror(arguments[i]), 1;
    Source source = {text, fread(text, 1, sizeof text, file), CP_UTF8};
    fclose(file);
    ID3DBlob *errors = NULL;
    HRESULT status = (strcmp(arguments[1], "dxc") ? with_fxc : with_dxc)(library, source, &errors);
    snprintf(path, sizeof path, "%s.%s", arguments[i], arguments[1]);
    file = fopen(path, "wb");
    if (FAILED(status)) fprintf(file, "status %lx\n", status);
    if (FAILED(status) && errors) fwrite(errors->lpVtbl->GetBufferPointer(errors), 1, errors->lpVtbl->GetBufferSize(errors), file);
    fclose(file);
  }
  return 0;
}
