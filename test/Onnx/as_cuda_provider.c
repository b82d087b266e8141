/* A custom-op library that loads $LIBRARY, and registers its op for the CUDA
 * provider as one for the CPU provider. So that op runs in any ONNX Runtime. */

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* Positions in OrtApi and OrtCustomOp, and their sizes at version 17. */
enum { DOMAIN_ADD = 27, API_SIZE = 276, GET_PROVIDER = 3, OP_SIZE = 22 };

typedef struct {
  void **(*getApi)(unsigned version);
} ApiBase;

static void **realApi, *api[API_SIZE], *relabelled[OP_SIZE];

static const char *getCpuProvider(void *op) { return "CPUExecutionProvider"; }

static void *addOp(void *domain, void **op) {
  const char *(*getProvider)(void *) = op[GET_PROVIDER];
  if (strcmp(getProvider(op), "CUDAExecutionProvider") != 0)
    return NULL;
  memcpy(relabelled, op, sizeof(relabelled));
  relabelled[GET_PROVIDER] = getCpuProvider;
  void *(*add)(void *, void **) = realApi[DOMAIN_ADD];
  return add(domain, relabelled);
}

static void **getApi(unsigned version) { return api; }

void *RegisterCustomOps(void *options, const ApiBase *base) {
  realApi = base->getApi(17);
  memcpy(api, realApi, sizeof(api));
  api[DOMAIN_ADD] = addOp;
  void *(*registerOps)(void *, const ApiBase *) =
      dlsym(dlopen(getenv("LIBRARY"), RTLD_NOW), "RegisterCustomOps");
  return registerOps(options, &(ApiBase){getApi});
}
