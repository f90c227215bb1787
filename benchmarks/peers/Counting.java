import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/** Counts each session's turns in RocksDB. Every argument is a setting, as NAME=VALUE. */
public class Counting extends ContextualFixedKeyProcessor<String, String, String> {
    @Override
    public void process(FixedKeyRecord<String, String> turn) {
        KeyValueStore<String, Long> store = context().getStateStore("counts");
        Long last = store.get(turn.key());
        long count = last == null ? 1 : last + 1;
        store.put(turn.key(), count);
        String body = turn.value().substring(turn.value().indexOf(' '));
        context().forward(turn.withValue(count + body));
    }

    public static void main(String[] arguments) {
        Properties settings = new Properties();
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        for (String argument : arguments) {
            String[] parts = argument.split("=", 2);
            settings.put(parts[0], parts[1]);
        }
        String name = settings.getProperty("application.id");
        StreamsBuilder topology = new StreamsBuilder();
        topology.addStateStore(Stores.keyValueStoreBuilder(
                Stores.persistentKeyValueStore("counts"), Serdes.String(), Serdes.Long()));
        topology.<String, String>stream(name + "-in")
                .processValues(Counting::new, "counts")
                .to(name + "-out");
        new KafkaStreams(topology.build(), settings).start();
    }
}
