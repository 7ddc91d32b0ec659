// Vulkan has no device mask, so this looks for the device whose UUID rulegen names.
#include <vulkan/vulkan.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>

#include "memory.h"

namespace {

void Check(VkResult result) {
  if (result != VK_SUCCESS) throw std::runtime_error("VkResult " + std::to_string(result));
}

VkPhysicalDevice OwnDevice(VkInstance instance) {
  const char* given = std::getenv("RULEGEN_DEVICE_IDS");
  std::string wanted;
  for (const char* c = given ? given : ""; *c; ++c) {
    if (*c != '-') wanted += *c;
  }
  std::uint32_t count = 0;
  Check(vkEnumeratePhysicalDevices(instance, &count, nullptr));
  std::vector<VkPhysicalDevice> devices(count);
  Check(vkEnumeratePhysicalDevices(instance, &count, devices.data()));
  for (auto device : devices) {
    VkPhysicalDeviceIDProperties ids{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
    VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &ids};
    vkGetPhysicalDeviceProperties2(device, &properties);
    char uuid[2 * VK_UUID_SIZE + 1];
    for (unsigned at = 0; at < VK_UUID_SIZE; ++at) std::snprintf(uuid + 2 * at, 3, "%02x", ids.deviceUUID[at]);
    if (wanted.find(uuid) != std::string::npos) return device;
  }
  throw std::runtime_error("no Vulkan device has the id in RULEGEN_DEVICE_IDS");
}

std::uint32_t HostMemory(VkPhysicalDevice physical, std::uint32_t allowed) {
  constexpr auto kWanted = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  VkPhysicalDeviceMemoryProperties memory;
  vkGetPhysicalDeviceMemoryProperties(physical, &memory);
  for (std::uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
    if ((allowed >> type & 1) && (memory.memoryTypes[type].propertyFlags & kWanted) == kWanted) return type;
  }
  throw std::runtime_error("the device has no memory that the host can see");
}

// One buffer holds `input` and then as many bytes again, which `record` has the device write.
template <typename Record>
Bytes OnDevice(const Bytes& input, Record record) {
  VkApplicationInfo application{VK_STRUCTURE_TYPE_APPLICATION_INFO};
  application.apiVersion = VK_API_VERSION_1_1;
  VkInstanceCreateInfo instance_info{VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, nullptr, 0, &application};
  VkInstance instance;
  Check(vkCreateInstance(&instance_info, nullptr, &instance));
  VkPhysicalDevice physical = OwnDevice(instance);

  const float priority = 1;
  VkDeviceQueueCreateInfo queue_info{VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, 0, 1, &priority};
  VkDeviceCreateInfo device_info{VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, nullptr, 0, 1, &queue_info};
  VkDevice device;
  Check(vkCreateDevice(physical, &device_info, nullptr, &device));

  VkBufferCreateInfo buffer_info{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, nullptr, 0, 2 * input.size(),
                                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  VkBuffer buffer;
  Check(vkCreateBuffer(device, &buffer_info, nullptr, &buffer));
  VkMemoryRequirements needs;
  vkGetBufferMemoryRequirements(device, buffer, &needs);
  VkMemoryAllocateInfo memory_info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size,
                                   HostMemory(physical, needs.memoryTypeBits)};
  VkDeviceMemory memory;
  void* mapped;
  Check(vkAllocateMemory(device, &memory_info, nullptr, &memory));
  Check(vkBindBufferMemory(device, buffer, memory, 0));
  Check(vkMapMemory(device, memory, 0, VK_WHOLE_SIZE, 0, &mapped));
  std::memcpy(mapped, input.data(), input.size());

  VkCommandPoolCreateInfo pool_info{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
  VkCommandPool pool;
  Check(vkCreateCommandPool(device, &pool_info, nullptr, &pool));
  VkCommandBufferAllocateInfo commands_info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool,
                                            VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  VkMemoryBarrier to_host{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_TRANSFER_WRITE_BIT,
                          VK_ACCESS_HOST_READ_BIT};
  VkCommandBuffer commands;
  Check(vkAllocateCommandBuffers(device, &commands_info, &commands));
  Check(vkBeginCommandBuffer(commands, &begin));
  record(commands, buffer);
  vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0,
                       nullptr, 0, nullptr);
  Check(vkEndCommandBuffer(commands));

  VkQueue queue;
  vkGetDeviceQueue(device, 0, 0, &queue);
  VkSubmitInfo submit{VK_STRUCTURE_TYPE_SUBMIT_INFO, nullptr, 0, nullptr, nullptr, 1, &commands};
  Check(vkQueueSubmit(queue, 1, &submit, VK_NULL_HANDLE));
  Check(vkQueueWaitIdle(queue));
  const auto* output = static_cast<std::uint8_t*>(mapped) + input.size();
  Bytes result(output, output + input.size());

  vkDestroyCommandPool(device, pool, nullptr);
  vkDestroyBuffer(device, buffer, nullptr);
  vkFreeMemory(device, memory, nullptr);
  vkDestroyDevice(device, nullptr);
  vkDestroyInstance(instance, nullptr);
  return result;
}

}  // namespace

Bytes Fill(std::size_t size, std::uint8_t value) {
  return OnDevice(Bytes(size), [&](VkCommandBuffer commands, VkBuffer buffer) {
    vkCmdFillBuffer(commands, buffer, size, size, value * 0x01010101u);
  });
}

Bytes Copy(const Bytes& source) {
  return OnDevice(source, [&](VkCommandBuffer commands, VkBuffer buffer) {
    VkBufferCopy region{0, source.size(), source.size()};
    vkCmdCopyBuffer(commands, buffer, buffer, 1, &region);
  });
}
