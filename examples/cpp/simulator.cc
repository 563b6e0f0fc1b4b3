// A minimal simulator: four moving UEs with three paths each, and their own SNRs and grants. In every slot
// each reports its rank, precoder and CQI.
#include <cmath>
#include <cstdio>
#include <exception>

#include "csi_feedback.h"

namespace v1 = csilink::v1;

namespace {

constexpr int kRxAntennas = 2, kSubcarriers = 52, kSubbands = 13, kPorts = 32;
constexpr uint32_t kSlotCount = 4;

struct Ue {
  uint32_t id;
  double uplink_snr_db, downlink_snr_db;
  uint32_t channel_uses;
  double loss_rate;
};
constexpr Ue kUes[] = {{11, 0, -22, 150, 0}, {12, 5, 0, 150, 0}, {13, 15, 10, 80, 0}, {15, 10, 5, 100, 0.5}};

// Delay, angles and Doppler are in cycles of phase per subcarrier, antenna and slot.
struct Path {
  double gain, delay, departure, arrival, doppler;
};
constexpr Path kPaths[] = {
    {1e-6, 0.013, 0.11, 0.05, 0.02}, {6e-7, 0.05, -0.23, 0.45, -0.03}, {3e-7, 0.12, 0.31, -0.2, 0.01}};

Csi ComputeChannel(uint32_t ue_id, uint32_t slot) {
  Csi csi(kRxAntennas * kSubcarriers * kPorts);
  for (size_t i = 0; i < csi.size(); ++i) {
    const int rx = i / (kSubcarriers * kPorts), subcarrier = i / kPorts % kSubcarriers, port = i % kPorts;
    for (const Path& path : kPaths) {
      const double cycles = path.doppler * slot - path.delay * subcarrier + path.arrival * rx +
                            (path.departure + 0.07 * ue_id) * port;
      csi[i] += std::polar(path.gain, 2 * M_PI * cycles);
    }
  }
  return csi;
}

// The power that the first layer's precoder delivers, relative to one port with the same transmit power.
double ComputeBeamformingGainDb(const Csi& channel, const Csi& precoders) {
  double received = 0, energy = 0;
  for (int row = 0; row < kRxAntennas * kSubcarriers; ++row) {
    const int subband = row % kSubcarriers * kSubbands / kSubcarriers;
    std::complex<double> sum;
    for (int port = 0; port < kPorts; ++port) {
      sum += channel[row * kPorts + port] * precoders[subband * kPorts + port];
      energy += std::norm(channel[row * kPorts + port]);
    }
    received += std::norm(sum);
  }
  return 10 * std::log10(kPorts * received / energy);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::fprintf(stderr, "usage: %s UE CHANNEL BS, each as host:port\n", argv[0]);
    return 2;
  }
  v1::ReportConfig config;
  for (int size : {kRxAntennas, kSubcarriers, kPorts}) config.add_shape(size);
  config.set_subbands(kSubbands);
  config.set_auto_rank(true);
  config.set_report_cqi(v1::CQI_FORMAT_WIDEBAND);
  CsiFeedback session(argv[1], argv[2], argv[3], "context", config, v1::UplinkConfig());

  for (uint32_t slot = 0; slot < kSlotCount; ++slot) {
    std::vector<Measurement> measurements;
    for (const Ue& ue : kUes) {
      v1::ReportParameters parameters;
      parameters.set_downlink_snr_db(ue.downlink_snr_db);
      parameters.mutable_uplink()->set_snr_db(ue.uplink_snr_db);
      parameters.mutable_uplink()->set_channel_uses(ue.channel_uses);
      parameters.mutable_uplink()->set_loss_rate(ue.loss_rate);
      measurements.push_back({ue.id, ComputeChannel(ue.id, slot), parameters});
    }
    const std::vector<UeFeedback> feedback = session.ReportSlot(slot, measurements);
    for (size_t i = 0; i < feedback.size(); ++i) {
      std::printf("slot %u, UE %u: %s, %u bits in %u channel uses", slot, measurements[i].ue_id,
                  v1::Outcome_Name(feedback[i].outcome).c_str(), feedback[i].payload_bits,
                  feedback[i].channel_uses);
      if (const auto& held = feedback[i].held) {
        std::printf("; rank %u, CQI %u, age %u, gain %.2f dB", held->rank, held->cqi[0], slot - held->slot,
                    ComputeBeamformingGainDb(measurements[i].channel, held->csi));
      }
      std::printf("\n");
    }
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
