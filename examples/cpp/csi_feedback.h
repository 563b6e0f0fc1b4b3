// CSI feedback through csilink's services, for a simulator to call once per slot with all of a cell's UEs.
#pragma once

#include <complex>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "csilink/v1/bs.grpc.pb.h"
#include "csilink/v1/channel.grpc.pb.h"
#include "csilink/v1/ue.grpc.pb.h"

// Row-major. On a little-endian machine these are the bytes of the protocol's CsiBatch.
using Csi = std::vector<std::complex<float>>;

// One UE's input in one slot.
struct Measurement {
  uint32_t ue_id;
  Csi channel;  // [rx, subcarrier, antenna]
  // What differs from the session's config and uplink: its SNRs, rank, grant and so on.
  csilink::v1::ReportParameters parameters;
};

// The last report of one UE that the BS accepted.
struct HeldReport {
  Csi csi;  // The channel, or precoders [layer, subband, port] of which the first `rank` layers are not zero.
  uint32_t rank;
  std::vector<uint32_t> cqi;
  uint32_t slot;  // In which it was measured.
};

// One UE's result in one slot.
struct UeFeedback {
  std::optional<HeldReport> held;  // Empty until the UE's first report arrives.
  csilink::v1::Outcome outcome;    // Of this slot's report, as are the next two.
  uint32_t payload_bits;
  uint32_t channel_uses;
};

// The services keep no state, so this class holds each UE's. Use it from one thread at a time.
class CsiFeedback {
 public:
  CsiFeedback(const std::string& ue, const std::string& channel, const std::string& bs, std::string model,
              csilink::v1::ReportConfig config, csilink::v1::UplinkConfig uplink);

  // Makes one call to each service. Throws std::runtime_error, and changes nothing, if one fails.
  std::vector<UeFeedback> ReportSlot(uint32_t slot, const std::vector<Measurement>& measurements);

  // Discards the state of a UE that has left the cell.
  void RemoveUe(uint32_t ue_id) { contexts_.erase(ue_id); }

 private:
  struct UeContext {
    csilink::v1::CodecState ue_state, bs_state;
    std::optional<HeldReport> held;
  };

  std::unique_ptr<csilink::v1::UeService::Stub> ue_;
  std::unique_ptr<csilink::v1::ChannelService::Stub> channel_;
  std::unique_ptr<csilink::v1::BsService::Stub> bs_;
  std::string model_;
  csilink::v1::ReportConfig config_;
  csilink::v1::UplinkConfig uplink_;
  std::map<uint32_t, UeContext> contexts_;
};
