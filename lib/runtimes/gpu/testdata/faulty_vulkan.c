// Preloaded, it makes a Vulkan call fail while the folder $VULKAN_FAULTS holds a file of its name.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4 };

// Both calls take four arguments that each fit a register.
typedef int (*Call)(void *, void *, void *, void *);
static Call real_submit, real_allocate;

static int fails(const char *name) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("VULKAN_FAULTS"), name);
  return access(path, F_OK) == 0;
}

static int submit(void *a, void *b, void *c, void *d) {
  return fails("vkQueueSubmit") ? DEVICE_LOST : real_submit(a, b, c, d);
}

static int allocate(void *a, void *b, void *c, void *d) {
  return fails("vkAllocateMemory") ? OUT_OF_DEVICE_MEMORY : real_allocate(a, b, c, d);
}

static void *find(const char *finder, void *owner, const char *name);

void *vkGetInstanceProcAddr(void *instance, const char *name) {
  return find("vkGetInstanceProcAddr", instance, name);
}

static void *device_function(void *device, const char *name) {
  return find("vkGetDeviceProcAddr", device, name);
}

static void *find(const char *finder, void *owner, const char *name) {
  void *(*lookup)(void *, const char *) = dlsym(dlopen("libvulkan.so.1", RTLD_NOW), finder);
  void *real = lookup(owner, name);
  if (!strcmp(name, "vkQueueSubmit")) return real_submit = real, submit;
  if (!strcmp(name, "vkAllocateMemory")) return real_allocate = real, allocate;
  return strcmp(name, "vkGetDeviceProcAddr") ? real : device_function;
}
