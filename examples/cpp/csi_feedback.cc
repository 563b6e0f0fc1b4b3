#include "csi_feedback.h"

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <cstring>
#include <stdexcept>

namespace v1 = csilink::v1;

namespace {

constexpr auto kDeadline = std::chrono::seconds(30);
constexpr int kMaxMessageBytes = 64 << 20;
// Every call may be retried, because the services keep no state. A stopping service cancels queued calls.
// Without healthCheckConfig, round robin also selects replicas that are still warming up.
constexpr char kServiceConfig[] = R"({
  "loadBalancingConfig": [{"round_robin": {}}],
  "healthCheckConfig": {"serviceName": ""},
  "methodConfig": [{
    "name": [{}],
    "retryPolicy": {
      "maxAttempts": 5, "initialBackoff": "0.1s", "maxBackoff": "2s", "backoffMultiplier": 3,
      "retryableStatusCodes": ["UNAVAILABLE", "RESOURCE_EXHAUSTED", "CANCELLED"]
    }
  }]
})";

std::shared_ptr<grpc::Channel> CreateChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetServiceConfigJSON(kServiceConfig);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

template <typename Stub, typename Request, typename Response>
Response SendRequest(Stub& stub,
                     grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                     const Request& request) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kDeadline);
  Response response;
  if (const grpc::Status status = (stub.*method)(&context, request, &response); !status.ok()) {
    throw std::runtime_error(std::string(request.GetTypeName()) + " failed: " + status.error_message());
  }
  return response;
}

}  // namespace

CsiFeedback::CsiFeedback(const std::string& ue, const std::string& channel, const std::string& bs,
                         std::string model, v1::ReportConfig config, v1::UplinkConfig uplink)
    : ue_(v1::UeService::NewStub(CreateChannel(ue))),
      channel_(v1::ChannelService::NewStub(CreateChannel(channel))),
      bs_(v1::BsService::NewStub(CreateChannel(bs))),
      model_(std::move(model)),
      config_(std::move(config)),
      uplink_(std::move(uplink)) {}

std::vector<UeFeedback> CsiFeedback::ReportSlot(uint32_t slot, const std::vector<Measurement>& measurements) {
  if (measurements.empty()) return {};
  v1::EncodeRequest to_ue;
  v1::DecodeRequest to_bs;
  to_ue.set_model(model_);
  *to_ue.mutable_config() = config_;
  *to_ue.mutable_uplink() = uplink_;  // The UE sizes each payload to its grant.
  to_ue.mutable_csi()->add_shape(measurements.size());
  to_ue.mutable_csi()->mutable_shape()->MergeFrom(config_.shape());
  for (const Measurement& measurement : measurements) {
    const Csi& channel = measurement.channel;
    to_ue.mutable_csi()->mutable_data()->append(reinterpret_cast<const char*>(channel.data()),
                                                channel.size() * sizeof(Csi::value_type));
    // The index determines the report's noise. Python's Session uses the same one.
    to_ue.add_indices(uint64_t{measurement.ue_id} << 32 | slot);
    *to_ue.add_parameters() = measurement.parameters;
    *to_ue.add_states() = contexts_[measurement.ue_id].ue_state;
    *to_bs.add_states() = contexts_[measurement.ue_id].bs_state;
  }
  const auto encoded = SendRequest(*ue_, &v1::UeService::Stub::Encode, to_ue);

  // A simulator with its own PUSCH would send each encoded.batch().reports(i).bits() over that instead.
  v1::CarryRequest to_channel;
  *to_channel.mutable_uplink() = uplink_;
  *to_channel.mutable_parameters() = to_ue.parameters();
  *to_channel.mutable_batch() = encoded.batch();
  const auto carried = SendRequest(*channel_, &v1::ChannelService::Stub::Carry, to_channel);

  to_bs.set_model(model_);
  *to_bs.mutable_config() = config_;
  *to_bs.mutable_uplink() = uplink_;
  *to_bs.mutable_parameters() = to_ue.parameters();
  *to_bs.mutable_batch() = carried.batch();
  const auto decoded = SendRequest(*bs_, &v1::BsService::Stub::Decode, to_bs);

  std::vector<UeFeedback> feedback;
  const size_t report_bytes = decoded.csi().data().size() / measurements.size();
  for (size_t i = 0; i < measurements.size(); ++i) {
    UeContext& context = contexts_[measurements[i].ue_id];
    context.ue_state = encoded.states().empty() ? v1::CodecState() : encoded.states(i);
    context.bs_state = decoded.states().empty() ? v1::CodecState() : decoded.states(i);
    const v1::Verdict& verdict = decoded.verdicts(i);
    // A real BS cannot detect an error that the CRC missed, so it uses that report too.
    if (verdict.outcome() == v1::OUTCOME_DELIVERED || verdict.outcome() == v1::OUTCOME_MISSED_ERROR) {
      Csi csi(report_bytes / sizeof(Csi::value_type));
      std::memcpy(csi.data(), decoded.csi().data().data() + i * report_bytes, report_bytes);
      const auto& cqi = verdict.cqi();
      context.held = HeldReport{std::move(csi), verdict.rank(), {cqi.begin(), cqi.end()}, slot};
    }
    feedback.push_back({context.held, verdict.outcome(), encoded.batch().reports(i).sent_bits(),
                        carried.costs(i).channel_uses()});
  }
  return feedback;
}
