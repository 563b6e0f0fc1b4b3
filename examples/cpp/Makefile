# On Debian: apt install g++ make pkg-config libgrpc++-dev libprotobuf-dev protobuf-compiler-grpc
BUILD ?= build
PROTO := ../../proto
NAMES := $(addprefix csilink/v1/,report ue channel bs)
STUBS := $(NAMES:%=$(BUILD)/%.pb.cc) $(NAMES:%=$(BUILD)/%.grpc.pb.cc)

$(BUILD)/simulator: simulator.cc csi_feedback.cc csi_feedback.h $(BUILD)/stubs.o
	$(CXX) -std=c++17 $(CXXFLAGS) -I$(BUILD) -o $@ $(filter-out %.h,$^) $$(pkg-config --cflags --libs grpc++ protobuf)

$(BUILD)/stubs.o: $(NAMES:%=$(PROTO)/%.proto)
	mkdir -p $(BUILD)
	protoc -I$(PROTO) --cpp_out=$(BUILD) --grpc_out=$(BUILD) \
		--plugin=protoc-gen-grpc=$$(command -v grpc_cpp_plugin) $^
	$(CXX) -std=c++17 $(CXXFLAGS) -I$(BUILD) -r -o $@ $(STUBS) $$(pkg-config --cflags grpc++ protobuf)
